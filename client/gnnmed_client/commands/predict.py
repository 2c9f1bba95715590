"""`gnnmed site predict` and `explain`. They need a model file, and no membership of a site."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer
from typer import Argument, Option

from gnnmed.errors import InputError, nearest
from gnnmed.storage.files import write_whole
from gnnmed.terminal.console import counted, plain
from gnnmed.terminal.stopping import stoppable
from gnnmed_client.arguments import OwnSite, Plugins

if TYPE_CHECKING:
    from gnnmed.predictor import Predictor

app = typer.Typer()

_NOT_WRITTEN = (".xlsx", ".xls", ".tsv", ".txt", ".json", ".html")

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model.safetensors file.")]
Sources = Annotated[
    list[Path],
    Argument(metavar="COHORT|SCAN...", help="Cohort files, which need no labels, or bare scans."),
]
DataFolder = Annotated[
    Path | None, Option(exists=True, file_okay=False, help="The folder of the cohort's files.")
]
SiteName = Annotated[
    str | None, Option(help="The site's name in the study, which picks its harmonisation.")
]
SkipBroken = Annotated[bool, Option("--skip-broken", help="Leave out files that cannot be read.")]


@app.command()
@stoppable()
def predict(
    model_file: ModelPath,
    sources: Sources,
    out: Annotated[
        Path | None, Option(help="A folder, or a .csv file. By default the table is printed.")
    ] = None,
    data: DataFolder = None,
    site: SiteName = None,
    calibrate: Annotated[
        Path | None,
        Option(metavar="COHORT", help="Size the sets on this cohort's labelled patients."),
    ] = None,
    unseen: Annotated[
        bool, Option("--unseen", help="None of these patients was in the study, so use them all.")
    ] = False,
    skip_broken: SkipBroken = False,
    plugins: Plugins = None,
    home: OwnSite = None,
) -> None:
    """Give each patient a prediction, with its conformal set, uncertainty and flags."""
    from gnnmed.report.patients import prediction_files
    from gnnmed.report.spreadsheet import csv_text
    from gnnmed_client.house_rules import house_rules

    if out and out.suffix.lower() in _NOT_WRITTEN and not out.is_dir():
        rule = f"Predictions are not written as {out.suffix}."
        raise InputError(rule, file=out, mend="Name a .csv file, or a folder.")
    if out:
        _refuse_to_replace(out if out.suffix.lower() == ".csv" else out / "predictions.csv")
    model = house_rules(home, plugins or ()).predictor(model_file)
    patients = model.read(*sources, data=data, site=site, skip_broken=skip_broken)
    usable, spent = list if unseen else model.held_out, set()
    if calibrate:
        labelled = usable(model.read(calibrate, data=data, site=site, skip_broken=skip_broken))
        model.calibrate(labelled)
        spent = {patient.id for patient in labelled}
    table = model.predict(patients)
    if out is None:
        typer.echo(csv_text(table), nl=False)
    elif out.suffix.lower() == ".csv":
        _write(out.parent, [(out.name, csv_text(table))])
    else:
        estimates = model.evaluate([p for p in usable(patients) if p.id not in spent])
        _write(out, prediction_files(model, patients, table, estimates))
    flagged = f"{table['refer'].sum()} to refer, {table['unfamiliar'].eq(True).sum()} unfamiliar"
    _tell(model, f"{counted(len(table), 'case')}: {flagged}." + f" Wrote {out}." * bool(out))


@app.command()
@stoppable()
def explain(
    model_file: ModelPath,
    sources: Sources,
    out: Annotated[Path, Option(file_okay=False, help="The folder to write to.")],
    method: Annotated[
        str, Option(help="integrated_gradients, grad_cam, attention or gnnexplainer.")
    ] = "integrated_gradients",
    patient: Annotated[list[str] | None, Option(help="Only this patient. May be repeated.")] = None,
    edges: Annotated[int, Option(min=0, help="How many of each case's edges to list.")] = 50,
    data: DataFolder = None,
    site: SiteName = None,
    skip_broken: SkipBroken = False,
    plugins: Plugins = None,
    home: OwnSite = None,
) -> None:
    """Show the regions and edges that each patient's prediction rests on."""
    from gnnmed.explanations.tables import Explanations
    from gnnmed.report.patients import explanation_files
    from gnnmed_client.house_rules import house_rules

    for name in Explanations._fields:
        _refuse_to_replace(out / f"{name}.csv")
    model = house_rules(home, plugins or ()).predictor(model_file)
    patients = model.read(*sources, data=data, site=site, skip_broken=skip_broken)
    ids = {each.id for each in patients}
    if unknown := set(patient or ()) - ids:
        raise InputError(f'No patient has the id "{min(unknown)}". {nearest(min(unknown), ids)}')
    chosen = [each for each in patients if not patient or each.id in patient]
    found = model.explain(chosen, cast(Any, method), edges)
    _write(out, explanation_files(model, chosen, found, cast(Any, method)))
    for name, table in found._asdict().items():
        if table.empty:  # Or an earlier run's table would pass for this one's.
            (out / f"{name}.csv").unlink(missing_ok=True)
    _tell(model, f"Explained {counted(len(chosen), 'patient')} in {out / 'explanations.html'}.")


def _refuse_to_replace(table: Path) -> None:
    """Only a table that these commands wrote may be replaced: another may be a site's records."""
    if table.is_file():
        with table.open("rb") as stream:
            header = stream.readline(1 << 20)
        if not re.match(rb"patient,site,(?!fold,).*,(refer|attribution)\b", header):
            rule = "This file holds something else, and would be replaced."
            raise InputError(rule, file=table, mend="Choose another --out.")


def _write(folder: Path, files: Iterable[tuple[str, str | bytes]]) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files:
        write_whole(folder / name, content)


def _tell(model: "Predictor", outcome: str) -> None:
    for line in [*dict.fromkeys(model.notes), outcome]:
        typer.echo(plain(line), err=True)
