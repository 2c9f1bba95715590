"""Run a study once for each fold, and score its test patients exactly."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import pandas as pd

from gnnmed.adaptation.local import adapted
from gnnmed.errors import InputError
from gnnmed.patients import Patient
from gnnmed.predictions import predict, predict_locally
from gnnmed.study import Study
from gnnmed.terminal.progress import progress
from gnnmed_server.procedure import Outcome
from gnnmed_sim.faults import NO_FAULTS, Faults, troubled_consortium
from gnnmed_sim.meter import Traffic

log = logging.getLogger("gnnmed.simulator")

Folds = int | Literal["sites"] | None
"""So many folds by patient, a fold for each site, or the study's own split."""


@dataclass(frozen=True)
class Fold:
    study: Study
    outcome: Outcome
    epsilon: float | None
    predictions: pd.DataFrame
    """The labelled test cases."""
    traffic: list[Traffic]
    checkpoints: dict[int, bytes]


def fold_studies(study: Study, folds: int | None) -> list[Study]:
    """A study for each of `folds` test parts, or the study alone with its own split."""
    if folds is None:
        return [study]
    if not isinstance(folds, Integral) or not 2 <= folds <= 100:
        raise InputError(f'folds is from 2 to 100, or "sites", not {folds!r}.')
    _require_own_split(study)
    splits = [study.split.model_copy(update={"test": 1 / folds, "fold": k}) for k in range(folds)]
    return [study.model_copy(update={"split": split}) for split in splits]


def site_studies(study: Study, patients: Sequence[Patient]) -> list[Study]:
    """A study for each site, which only tests. The other sites keep no test patients back."""
    _require_own_split(study)
    sites = sorted({patient.site for patient in patients})
    if study.consortium.test_only or len(sites) < 2:
        rule = "Leaving each site out in turn needs two sites or more, none of which only tests."
        raise InputError(rule, mend="Use --folds, or remove consortium.test_only.")
    return [
        study.model_copy(
            update={
                "split": study.split.model_copy(update={"test": 0.0, "fold": fold}),
                "consortium": study.consortium.model_copy(update={"test_only": [site]}),
            }
        )
        for fold, site in enumerate(sites)
    ]


def split_studies(study: Study, patients: Sequence[Patient], folds: Folds) -> list[Study]:
    if folds == "sites":
        return site_studies(study, patients)
    studies = fold_studies(study, folds)
    parts = [{each.part(p.id, p.site) for p in patients} for each in studies]
    if any("test" in held and "train" not in held for held in parts):
        log.warning("A fold has no training patient, so its model is noise.")
    # A small cohort may leave a fold with nobody to test. Everyone is still tested once.
    return [each for each, held in zip(studies, parts, strict=True) if "test" in held] or studies


def _require_own_split(study: Study) -> None:
    if study.start:
        rule = "A study with [start] keeps the earlier split, or it would test training patients."
        raise InputError(rule, mend="Run it without --folds or --leave-site-out.")


def run_fold(
    study: Study,
    patients: Sequence[Patient],
    *,
    seed: int | None = None,
    faults: Faults = NO_FAULTS,
) -> Fold:
    tested = study.in_part("test", patients)
    if not tested:
        rule = f"None of the {len(patients)} patients falls in test fold {study.split.fold}."
        raise InputError(rule, mend="Use fewer folds or a larger split.test.")
    with troubled_consortium(study, patients, faults, seed) as (consortium, grid):
        outcome = consortium.run()
        epsilon = consortium.epsilon()
    network = adapted(outcome.network, patients)
    if study.uncertainty.local:
        calibrating = study.in_part("calibration", patients)
        predictions = predict_locally(network, tested, calibrating)
    else:
        predictions = predict(network, tested)
    predictions.insert(2, "fold", study.split.fold)
    labelled = predictions[predictions.pop("labelled")]
    return Fold(study, outcome, epsilon, labelled, list(grid.traffic.values()), grid.checkpoints)


def run_folds(
    study: Study,
    patients: Sequence[Patient],
    folds: Folds,
    *,
    seed: int | None = None,
    faults: Faults = NO_FAULTS,
) -> list[Fold]:
    studies = progress(split_studies(study, patients, folds), f"Training {study.model.kind}")
    return [run_fold(each, patients, seed=seed, faults=faults) for each in studies]


def all_predictions(folds: Sequence[Fold]) -> pd.DataFrame:
    predictions = pd.concat([fold.predictions for fold in folds], ignore_index=True)
    if predictions.empty:
        raise InputError("No test patient has a label.", mend="Check the target's column.")
    return predictions
