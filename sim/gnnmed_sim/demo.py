"""`gnnmed demo`"""

import tempfile
from pathlib import Path

import typer

from gnnmed.terminal.stopping import stoppable
from gnnmed_sim.arguments import Out

app = typer.Typer()

_NOTICE = "These patients are synthetic, with a planted biomarker. No real data were used."


@app.command()
def demo(out: Out = Path("demo")) -> None:
    """Train a private model across six synthetic hospitals."""
    typer.echo(_NOTICE)
    from gnnmed.study import load_study
    from gnnmed_sim.outputs import prepare_out, summary, write_outputs
    from gnnmed_sim.simulation import built_cohorts, simulate
    from gnnmed_sim.synthetic import Synthesis, synthesise

    with stoppable(), tempfile.TemporaryDirectory(prefix="gnnmed-") as name:
        folder = Path(name)
        synthesise(Synthesis(), folder)
        study = load_study(folder / "study.toml")
        prepare_out(study, out)
        with built_cohorts(study, [folder / "cohort.toml"]) as built:
            figures = write_outputs(simulate(study, built, folds=5), out, notice=_NOTICE)
    typer.echo(summary(figures, out))
