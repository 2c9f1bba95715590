"""One cell of an experiment: a method on one fold with one seed. It can run in any process."""

import copy
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from safetensors.torch import load

from gnnmed.adaptation.local import adapted
from gnnmed.errors import InputError
from gnnmed.patients import Patient
from gnnmed.predictions import predict
from gnnmed.queries.gradient import Gradient
from gnnmed.strategies.averaging import FedSGD
from gnnmed.study import Study, load_study
from gnnmed_sim.consortium import Consortium
from gnnmed_sim.faults import Faults
from gnnmed_sim.folds import Fold, Folds, run_fold, split_studies
from gnnmed_sim.simulation import without_extras

Arrangement = Literal["federated", "pooled", "alone"]

_HOSPITAL = "one hospital"


@dataclass(frozen=True)
class Candidate:
    label: str
    settings: list[str]
    patients: Sequence[Patient]
    identity: str
    """A digest of the resolved study and of the patients' graphs."""


@dataclass(frozen=True)
class Trial:
    path: Path
    data: Path | None
    candidates: Sequence[Candidate]
    """With several, the one that does best on an inner split is the one that is tested."""
    arrangement: Arrangement
    folds: Folds
    fold: int
    seed: int
    faults: Faults

    @property
    def key(self) -> str:
        """Of all that decides the result."""
        what = [[(c.label, c.identity) for c in self.candidates], self.arrangement]
        how = [self.folds, self.fold, self.seed, self.faults.model_dump(), version("gnnmed")]
        return hashlib.sha256(json.dumps([what, how]).encode()).hexdigest()

    def study(self, candidate: Candidate) -> Study:
        study = load_study(self.path, data=self.data, settings=candidate.settings, run_files=True)
        return split_studies(without_extras(study), candidate.patients, self.folds)[self.fold]


def run_trial(trial: Trial) -> dict[str, Any]:
    """The result, as JSON."""
    chosen = trial.candidates[0]
    if len(trial.candidates) > 1:
        chosen = max(trial.candidates, key=lambda candidate: _inner_score(trial, candidate))
    study, patients = trial.study(chosen), chosen.patients
    result: dict[str, Any] = {"chosen": chosen.label, "epsilon": None, "curve": {}}
    if trial.arrangement == "federated":
        fold = run_fold(study, patients, seed=trial.seed, faults=trial.faults)
        predictions = fold.predictions
        result["epsilon"], result["curve"] = fold.epsilon, _learning_curve(fold, patients)
        result["megabytes"] = sum(t.bytes_down + t.bytes_up for t in fold.traffic) / 1e6
        result["seconds"] = sum(t.seconds for t in fold.traffic)
    elif trial.arrangement == "pooled":
        predictions = _in_one_place(study, patients, trial.seed)
    else:
        sites = sorted({patient.site for patient in study.in_part("test", patients)})
        cohorts = ([p for p in patients if p.site == site] for site in sites)
        predictions = pd.concat([_in_one_place(study, own, trial.seed) for own in cohorts])
    return result | {"predictions": predictions.to_dict("list")}


def _inner_score(trial: Trial, candidate: Candidate) -> float:
    """How a candidate does when the test patients are gone and others stand in for them."""
    study = trial.study(candidate)
    if study.start:
        raise InputError("A study with [start] keeps its split, so it has no inner one to tune on.")
    tested = set(study.in_part("test", candidate.patients))
    split = study.split.model_copy(
        update={"salt": f"{study.split.salt} inner", "test": 0.2, "fold": 0}
    )
    consortium = study.consortium.model_copy(update={"test_only": []})
    inner = study.model_copy(update={"split": split, "consortium": consortium})
    rest = [patient for patient in candidate.patients if patient not in tested]
    fold = run_fold(inner, rest, seed=trial.seed, faults=trial.faults)
    value = study.target.headline_of(fold.predictions)
    if value is None:
        return -float("inf")
    return -value if study.target.lower_is_better else value


def _learning_curve(fold: Fold, patients: Sequence[Patient]) -> dict[str, float | None]:
    """The headline on the test patients, by rounds of training. Nothing is chosen by it."""
    network = copy.deepcopy(adapted(fold.outcome.network, patients))
    names, curve = dict(network.named_parameters()), {}
    for steps, tensors in fold.checkpoints.items():
        network.load_state_dict({k: v for k, v in load(tensors).items() if k in names}, False)
        predictions = predict(network, fold.study.in_part("test", patients))
        curve[str(steps)] = fold.study.target.headline_of(predictions[predictions["labelled"]])
    steps = sum(traffic.query == Gradient.name for traffic in fold.traffic)
    return curve | {str(steps): fold.study.target.headline_of(fold.predictions)}


def _in_one_place(study: Study, patients: Sequence[Patient], seed: int) -> pd.DataFrame:
    """Predictions from the study's model when one hospital holds `patients`, with no noise."""
    plain = {
        "training": study.training.model_copy(update={"local_steps": 1}),
        "consortium": study.consortium.model_copy(update={"quorum": None}),
        "strategy": FedSGD(),
        "adaptation": type(study.adaptation)(),
    }
    tested = study.in_part("test", patients)
    held = [replace(p, site=_HOSPITAL) for p in patients if study.part(p.id, p.site) != "test"]
    sites = [_HOSPITAL, *study.consortium.test_only]
    alone = study.without_noise().model_copy(update=plain)
    with Consortium(alone, held, sites=sites, seed=seed) as consortium:
        network = consortium.run().network
    predictions = predict(network, tested)
    return predictions[predictions.pop("labelled")]
