"""`gnnmed sim sweep` and `gnnmed sim compare`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from gnnmed.errors import InputError
from gnnmed.terminal.console import listing, say
from gnnmed_sim import arguments

if TYPE_CHECKING:
    from gnnmed_sim.experiment import Findings

app = typer.Typer()

_VALUES = "KEY=A,B,..."


@app.command()
def sweep(
    study: arguments.StudyPath,
    cohorts: arguments.CohortPaths,
    out: arguments.Out,
    grid: Annotated[
        list[str] | None, Option(metavar=_VALUES, help="Values of a study's key to compare.")
    ] = None,
    tune: Annotated[
        list[str] | None, Option(metavar=_VALUES, help="Values to choose from on inner splits.")
    ] = None,
    seeds: arguments.Seeds = 3,
    folds: arguments.Folds = None,
    leave_site_out: arguments.LeaveSiteOut = False,
    fault: arguments.FaultKeys = None,
    jobs: arguments.Jobs = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    data: arguments.DataFolder = None,
    settings: arguments.Settings = None,
    partition: arguments.PartitionKeys = None,
    skip_broken: arguments.SkipBroken = False,
    cache: arguments.CacheFolder = None,
) -> None:
    """Compare settings on the same splits and seeds. Run it again to resume."""
    from gnnmed_sim.experiment import experiment, sweep_methods
    from gnnmed_sim.faults import Faults

    with arguments.chosen_rehearsal(
        study, cohorts, data, settings, partition, skip_broken, cache
    ) as rehearsal:
        findings = experiment(
            rehearsal,
            sweep_methods(_grid(grid)),
            out,
            tune=_grid(tune),
            folds=arguments.chosen_folds(folds, leave_site_out),
            seeds=seeds,
            faults=arguments.chosen_keys(Faults, fault, "--fault"),
            jobs=jobs,
            ray=ray,
        )
    _finish(findings, out)


@app.command()
def compare(
    study: arguments.StudyPath,
    cohorts: arguments.CohortPaths,
    out: arguments.Out,
    seeds: arguments.Seeds = 1,
    folds: arguments.Folds = None,
    leave_site_out: arguments.LeaveSiteOut = False,
    jobs: arguments.Jobs = None,
    data: arguments.DataFolder = None,
    settings: arguments.Settings = None,
    partition: arguments.PartitionKeys = None,
    skip_broken: arguments.SkipBroken = False,
    cache: arguments.CacheFolder = None,
) -> None:
    """Set the private study beside federated and pooled training, and each site alone."""
    from gnnmed_sim.experiment import comparison_methods, experiment

    scheme = arguments.chosen_folds(folds, leave_site_out)
    with arguments.chosen_rehearsal(
        study, cohorts, data, settings, partition, skip_broken, cache
    ) as rehearsal:
        methods = comparison_methods(rehearsal.study(), scheme)
        findings = experiment(rehearsal, methods, out, folds=scheme, seeds=seeds, jobs=jobs)
    _finish(findings, out)


def _grid(entries: list[str] | None) -> dict[str, list[Any]]:
    from gnnmed.options import toml_value

    grid = {}
    for entry in entries or []:
        key, _, text = (part.strip() for part in entry.partition("="))
        if not key or not text or key in grid:
            raise InputError(f'"{entry}" is not {_VALUES} with a key of its own.')
        values = toml_value(f"[{text}]")
        grid[key] = values if isinstance(values, list) else list(map(toml_value, text.split(",")))
    return grid


def _finish(findings: "Findings", out: Path) -> None:
    from gnnmed_sim.findings import CAUTION, readable, write_findings

    write_findings(findings, out)
    listing(readable(findings))
    say("", *[f"Reused {findings.reused} finished runs."] * bool(findings.reused), CAUTION)
    say(f"Tables and plots: {out / 'findings.html'}")
