"""Several methods on the same folds and seeds. Finished trials are kept, so a rerun resumes."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from gnnmed.errors import InputError
from gnnmed.storage.files import file_digest, write_whole
from gnnmed.study import Study
from gnnmed.terminal.progress import progress
from gnnmed_sim.faults import NO_FAULTS, Faults
from gnnmed_sim.folds import Folds, split_studies
from gnnmed_sim.paired import paired_table
from gnnmed_sim.rehearsal import Rehearsal, as_text
from gnnmed_sim.trials import Arrangement, Candidate, Trial
from gnnmed_sim.workers import finish

SettingsGrid = Mapping[str, Sequence[Any]]
"""Keys of the study, each with the values to try."""

MOST_TRIALS = 100_000
_TABLES = ("methods.csv", "methods.tex", "sites.csv", "learning.csv")


@dataclass(frozen=True)
class Method:
    settings: Mapping[str, Any] = field(default_factory=dict)
    arrangement: Arrangement = "federated"


@dataclass(frozen=True)
class Findings:
    study: Study
    methods: Mapping[str, Method]
    table: pd.DataFrame
    """A row for each method: see `paired_table`."""
    by_site: pd.DataFrame
    """The headline, with a row for each site and a column for each method."""
    curves: pd.DataFrame
    """The headline, with a row for each number of rounds and a column for each method."""
    seeds: int
    reused: int
    """Trials that an earlier run had finished."""


def combinations(grid: SettingsGrid) -> dict[str, dict[str, Any]]:
    """Every combination of a grid's values, by a name that spells it out."""
    for key, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Sized):
            raise InputError(f"A grid needs a list of values, not {values!r}.", place=key)
    if not all(map(len, grid.values())) or math.prod(map(len, grid.values())) > MOST_TRIALS:
        raise InputError(f"A grid needs from 1 to {MOST_TRIALS:,} combinations.")
    cells = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return {", ".join(f"{key}={value}" for key, value in cell.items()): cell for cell in cells}


def sweep_methods(grid: SettingsGrid) -> dict[str, Method]:
    return {name or "study": Method(cell) for name, cell in combinations(grid).items()}


def comparison_methods(study: Study, folds: Folds) -> dict[str, Method]:
    """The study first, so that differences are from it. A site left out cannot train alone."""
    methods = {"private": Method()} if study.private else {}
    methods["federated"] = Method({"privacy.noise": "off"})
    methods["pooled"] = Method(arrangement="pooled")
    if folds != "sites" and not study.consortium.test_only:
        methods["each site alone"] = Method(arrangement="alone")
    return methods


def experiment(
    rehearsal: Rehearsal,
    methods: Mapping[str, Method],
    out: Path | str,
    *,
    tune: SettingsGrid | None = None,
    folds: Folds = None,
    seeds: int = 3,
    faults: Faults = NO_FAULTS,
    jobs: int | None = None,
    ray: str | None = None,
) -> Findings:
    """Run each method, keeping the trials in `out/trials`. `tune` is chosen on inner splits."""
    if not methods or seeds < 1:
        raise InputError("An experiment needs at least one method and one seed.")
    options, folder = combinations(tune or {}), Path(out, "trials")
    if both := {key for method in methods.values() for key in method.settings} & {*(tune or {})}:
        raise InputError(f"{min(both)} is both compared and tuned.", mend="Give it to one only.")
    if not folder.is_dir() and (held := [n for n in _TABLES if Path(out, n).exists()]):
        rule = "This file is not from a sweep, and would be replaced."
        raise InputError(rule, file=Path(out, held[0]), mend="Choose another --out.")
    if len(methods) * len(options) * seeds > MOST_TRIALS:
        raise InputError(f"That is more than {MOST_TRIALS:,} runs.", mend="Narrow the grid.")
    studies = {
        (name, label): rehearsal.study({**method.settings, **option})
        for name, method in methods.items()
        for label, option in options.items()
    }
    first = next(iter(studies.values()))
    if any(study.census for study in studies.values()):
        raise InputError("A census trains nothing to compare.", mend="Leave out census = true.")
    if any(study.target.headline != first.target.headline for study in studies.values()):
        raise InputError("Methods with different kinds of target cannot be compared.")
    digest = cache(file_digest)

    def candidate(name: str, label: str) -> Candidate:
        study = studies[name, label]
        patients = rehearsal.built(study).patients
        content = [study.model_dump_json(), [(p.id, p.site, digest(p.file)) for p in patients]]
        settings = [*rehearsal.settings, *as_text({**methods[name].settings, **options[label]})]
        return Candidate(
            label, settings, patients, hashlib.sha256(repr(content).encode()).hexdigest()
        )

    trials: dict[str, list[list[Trial]]] = {}
    for name, method in methods.items():
        candidates = [candidate(name, label) for label in options]
        count = len(
            split_studies(studies[name, candidates[0].label], candidates[0].patients, folds)
        )
        trial = partial(
            Trial, rehearsal.path.resolve(), rehearsal.data, candidates, method.arrangement
        )
        trials[name] = [
            [trial(folds, k, seed, faults) for k in range(count)] for seed in range(seeds)
        ]

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    distinct = {trial.key: trial for runs in trials.values() for run in runs for trial in run}
    pending = [trial for key, trial in distinct.items() if not (folder / f"{key}.json").exists()]
    with closing(finish(pending, jobs=jobs, ray=ray)) as finished:
        for key, result in progress(finished, "Running", len(pending)):
            write_whole(folder / f"{key}.json", json.dumps(result))
    results = {
        name: [[json.loads((folder / f"{t.key}.json").read_text()) for t in run] for run in runs]
        for name, runs in trials.items()
    }
    return Findings(first, methods, *_tables(first, results), seeds, len(distinct) - len(pending))


def _tables(
    study: Study, results: Mapping[str, list[list[dict[str, Any]]]]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    task = study.target
    predictions = {
        name: [pd.concat([pd.DataFrame(r["predictions"]) for r in run]) for run in runs]
        for name, runs in results.items()
    }
    table, by_site, curves = paired_table(task, predictions), {}, {}
    for name, runs in results.items():
        each = pd.DataFrame([result for run in runs for result in run])
        for column in each.columns.intersection(["epsilon", "megabytes", "seconds"]):
            table.loc[name, column] = each[column].astype(float).mean()
        if any(each["chosen"]):
            counts = Counter(each["chosen"]).most_common()
            table.loc[name, "tuned"] = "; ".join(f"{label} ({n}×)" for label, n in counts)
        curves[name] = pd.DataFrame(each["curve"].tolist(), dtype=float).mean().rename(int)
        sites = [
            {site: task.metrics(rows)[task.headline] for site, rows in frame.groupby("site")}
            for frame in predictions[name]
        ]
        by_site[name] = pd.DataFrame(sites, dtype=float).mean()
    return table, pd.DataFrame(by_site), pd.DataFrame(curves).sort_index()
