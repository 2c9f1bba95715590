"""`gnnmed sim synth`"""

from typing import Annotated

import typer
from typer import Option

from gnnmed_sim.arguments import Out

app = typer.Typer()


@app.command()
def synth(
    context: typer.Context,
    out: Out,
    sites: int = 6,
    patients: Annotated[int, Option(help="Over all sites.")] = 900,
    regions: Annotated[int, Option(help="Of the atlas.")] = 40,
    points: Annotated[int, Option(help="Time points in a scan.")] = 120,
    classes: int = 2,
    planted: Annotated[int, Option(help="Regions in each class's biomarker.")] = 5,
    effect: Annotated[float, Option(help="The biomarker's strength; noise has 1.")] = 0.45,
    site_effect: Annotated[float, Option(help="The strength of each site's own signals.")] = 0.3,
    seed: int = 0,
) -> None:
    """Write a synthetic multi-site fMRI cohort with a planted biomarker."""
    from gnnmed.options import validate
    from gnnmed_sim.synthetic import Synthesis, synthesise

    chosen = {name: context.params[name] for name in Synthesis.model_fields}
    synthesise(validate(Synthesis, chosen, file="gnnmed sim synth"), out)
    typer.echo(f"Wrote {patients} synthetic patients at {sites} sites. To train on them:")
    typer.echo(f"  gnnmed sim run {out / 'study.toml'} {out / 'cohort.toml'} --out out")
