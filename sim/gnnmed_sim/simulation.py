"""From a study and cohort files to a finished simulation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gnnmed.building import Built, build_patients
from gnnmed.cache import Cache
from gnnmed.cohort import load_cohort
from gnnmed.errors import InputError
from gnnmed.models.base import architectures
from gnnmed.records.partition import Partition
from gnnmed.sections.assessment import Evaluation, Explanation
from gnnmed.sections.training import Training
from gnnmed.study import Study
from gnnmed.terminal.stopping import scratch_folder
from gnnmed_sim.faults import NO_FAULTS, Faults
from gnnmed_sim.folds import Fold, Folds, run_folds
from gnnmed_sim.partitions import partition
from gnnmed_sim.scanners import ScannedCohort, scanners


@dataclass(frozen=True)
class Simulation:
    study: Study
    built: Built
    folds: list[Fold]
    baseline: list[Fold] | None
    seed: int | None
    faults: Faults

    @property
    def baseline_name(self) -> str:
        model = baseline_study(self.study).model
        return model.kind if model.edges else f"{model.kind} without edges"


@contextmanager
def built_cohorts(
    study: Study,
    cohorts: Sequence[Path],
    *,
    data: Path | None = None,
    skip_broken: bool = False,
    sites: Partition | None = None,
    cache: Cache | None = None,
) -> Iterator[Built]:
    """The cohorts' patients, whose graphs are deleted when the block ends.

    `sites`, or else the first `[partition]` table among the cohorts, deals all of them out anew.
    """
    loaded = [load_cohort(path, study, data=data) for path in cohorts]
    names = [cohort.path.stem for cohort in loaded if not cohort.options.site]
    if twice := [name for name in names if names.count(name) > 1]:
        rule = f'Two cohort files would both be the site "{twice[0]}".'
        raise InputError(rule, mend="Give the files different names, or each a site column.")
    with scratch_folder() as store:
        built = build_patients(study, loaded, store, skip_broken=skip_broken, cache=cache)
        if sites := sites or next(filter(None, (c.options.partition for c in loaded)), None):
            dealt = partition(built.patients, sites, dense=study.graph.layout.dense)
            if sites.scanners:
                # The files are checked and dealt out as they are, then built as each site saw them.
                of_site, pairs = scanners(sites), zip(built.patients, dealt, strict=True)
                of_patient = {(old.site, old.id): of_site[new.site] for old, new in pairs}
                seen = [ScannedCohort(**vars(c), scanner_of=of_patient) for c in loaded]
                for patient in dealt:
                    patient.file.unlink()
                again = build_patients(study, seen, store, skip_broken=skip_broken).patients
                pairs = zip(again, dealt, strict=True)
                dealt = [replace(patient, id=new.id, site=new.site) for patient, new in pairs]
            built.patients = dealt
        yield built


def _linear_baseline(study: Study) -> Study:
    """The same study with the linear model, trained by that model's own defaults."""
    training = Training(local_steps=study.training.local_steps)
    model = architectures.kinds()[study.target.baseline_model].model_validate({})
    return study.model_copy(
        update={"model": model, "training": training, "start": None, "pretraining": None}
    )


def baseline_study(study: Study) -> Study:
    """The linear model or, for anatomy, which it cannot take, the same model without its edges."""
    if study.layout.dense and not study.layout.patch:
        return _linear_baseline(study)
    return study.model_copy(update={"model": study.model.model_copy(update={"edges": False})})


def without_extras(study: Study) -> Study:
    """The same training, without the releases that only its own report would show."""
    extras = {"evaluation": Evaluation(by_site=False), "explanation": Explanation(group=False)}
    return study.model_copy(update=extras)


def simulate(
    study: Study,
    built: Built,
    *,
    folds: Folds = None,
    seed: int | None = None,
    faults: Faults = NO_FAULTS,
) -> Simulation:
    if study.census:
        raise InputError("A census trains nothing.", mend="Run it with `gnnmed sim run`.")
    runs = run_folds(study, built.patients, folds, seed=seed, faults=faults)
    baseline: list[Fold] | None = runs
    if study.frozen:
        baseline = None
    elif baseline_study(study) != study:
        plain = without_extras(baseline_study(study))
        baseline = run_folds(plain, built.patients, folds, seed=seed, faults=faults)
    return Simulation(study, built, runs, baseline, seed, faults)
