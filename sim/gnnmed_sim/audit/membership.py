"""Membership inference on the final model.

A model fits its training patients better than others. Some patients are easy for any model, so each
one's loss is set against their loss under reference models trained on other splits (Watson et al.
2022).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gnnmed.errors import InputError
from gnnmed.patients import Patient
from gnnmed.study import Study
from gnnmed.tasks.measures import exact_auc
from gnnmed.terminal.progress import progress
from gnnmed_sim.consortium import Consortium

_REFERENCES = 3


@dataclass(frozen=True)
class Membership:
    auc: float
    true_positives: float
    """The share of training patients found, at 1 % false positives."""
    members: list[bool]
    scores: list[float]


def infer_membership(
    study: Study, patients: Sequence[Patient], *, seed: int | None = None
) -> Membership:
    members = np.array([study.part(p.id, p.site) == "train" for p in patients])
    if members.all() or not members.any():
        raise InputError("The audit needs patients both inside and outside the training part.")
    salts = [study.split.salt, *(f"{study.split.salt} {n}" for n in range(_REFERENCES))]
    losses = []
    for run, salt in enumerate(progress(salts, "Training models to attack")):
        split = study.split.model_copy(update={"salt": salt})
        own_seed = None if seed is None else seed * 2**20 + run
        losses.append(_losses(study.model_copy(update={"split": split}), patients, own_seed))
    logs = torch.stack(losses).clamp(min=1e-9).log()
    scores = (logs[1:].mean(0) - logs[0]).numpy()
    threshold = np.quantile(scores[~members], 0.99, method="higher")
    auc = exact_auc(members, scores)
    assert auc is not None
    found = float((scores[members] > threshold).mean())
    return Membership(auc, found, members.tolist(), scores.tolist())


def _losses(study: Study, patients: Sequence[Patient], seed: int | None) -> Tensor:
    with Consortium(study, patients, seed=seed) as consortium:
        network = consortium.run().network.eval()
    losses = []
    with torch.no_grad():
        for chunk in network.chunks(patients):
            losses.append(chunk.mean(network.loss(network.prepare(chunk.graphs))))
    return torch.cat(losses)
