"""`gnnmed sim synth-eeg`"""

from typing import Annotated

import typer
from typer import Option

from gnnmed_sim.arguments import Out

app = typer.Typer()


@app.command()
def synth_eeg(
    out: Out,
    sites: int = 3,
    patients: Annotated[int, Option(help="Over all sites.")] = 150,
    minutes: Annotated[int, Option(help="In each recording.")] = 5,
    seed: int = 0,
) -> None:
    """Write synthetic EDF recordings with annotated seizures."""
    from gnnmed.options import validate
    from gnnmed_sim.synthetic_eeg import Seizures, synthesise_seizures

    chosen = {"sites": sites, "patients": patients, "minutes": minutes, "seed": seed}
    synthesise_seizures(validate(Seizures, chosen, file="gnnmed sim synth-eeg"), out)
    typer.echo(f"Wrote {patients} synthetic recordings at {sites} sites. To train on them:")
    typer.echo(f"  gnnmed sim run {out / 'study.toml'} {out / 'cohort.toml'} --out out")
