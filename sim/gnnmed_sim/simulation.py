"""From a study and cohort files to a finished simulation."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gnnmed.building import Built, build_patients
from gnnmed.cohort import load_cohort
from gnnmed.errors import InputError
from gnnmed.models.linear import Linear
from gnnmed.partition import Partition
from gnnmed.study import Study
from gnnmed.training import Training
from gnnmed_sim.folds import Fold, Folds, run_folds
from gnnmed_sim.partitions import partition


@dataclass(frozen=True)
class Simulation:
    study: Study
    built: Built
    folds: list[Fold]
    baseline: list[Fold] | None
    seed: int | None


@contextmanager
def built_cohorts(
    study: Study,
    cohorts: Sequence[Path],
    *,
    data: Path | None = None,
    skip_broken: bool = False,
    sites: Partition | None = None,
) -> Iterator[Built]:
    """The cohorts' patients, whose graphs are deleted when the block ends.

    `sites`, or else the first `[partition]` table among the cohorts, deals all of them out anew.
    """
    loaded = [load_cohort(path, study, data=data) for path in cohorts]
    names = [cohort.path.stem for cohort in loaded if not cohort.options.site]
    if twice := [name for name in names if names.count(name) > 1]:
        rule = f'Two cohort files would both be the site "{twice[0]}".'
        raise InputError(rule, mend="Give the files different names, or each a site column.")
    with tempfile.TemporaryDirectory(prefix="gnnmed-") as store:
        built = build_patients(study, loaded, Path(store), skip_broken=skip_broken)
        if sites := sites or next(filter(None, (c.options.partition for c in loaded)), None):
            built.patients = partition(built.patients, sites, dense=study.graph.layout.dense)
        yield built


def linear_baseline(study: Study) -> Study:
    """The same study with the linear model, trained by that model's own defaults."""
    training = Training(local_steps=study.training.local_steps)
    return study.model_copy(update={"model": Linear(), "training": training, "start": None})


def simulate(
    study: Study, built: Built, *, folds: Folds = None, seed: int | None = None
) -> Simulation:
    runs = run_folds(study, built.patients, folds, seed=seed)
    baseline: list[Fold] | None = runs
    if study.frozen or not study.graph.layout.dense:
        baseline = None
    elif linear_baseline(study) != study:
        baseline = run_folds(linear_baseline(study), built.patients, folds, seed=seed)
    return Simulation(study, built, runs, baseline, seed)
