"""Deal whole patients out to simulated sites. Every site gets at least one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gnnmed.chunks import load_chunk
from gnnmed.errors import InputError
from gnnmed.patients import Patient
from gnnmed.records.partition import Partition
from gnnmed.sketches import sketch

Sites = NDArray[np.int64]

_MOST_STRATA = 20
_SKETCH = 64


def partition(patients: Sequence[Patient], options: Partition, *, dense: bool) -> list[Patient]:
    """The patients, each with a new site."""
    if options.sites > len(patients):
        rule = f"{len(patients)} patients cannot fill {options.sites} sites."
        raise InputError(rule, place="partition.sites", mend="Ask for fewer.")
    if len({patient.id for patient in patients}) < len(patients):
        # Two people with one id must not become one person at their new site.
        patients = [replace(patient, id=f"{patient.site}/{patient.id}") for patient in patients]
    random = np.random.default_rng(options.seed)
    graphs = (load_chunk([patient], dense=dense).graphs for patient in patients)
    match options.by:
        case "random":
            sites = _in_order(random.random(len(patients)), options.sites)
        case "size":
            sites = _dirichlet(np.zeros(len(patients)), options, random)
        case "label":
            sites = _dirichlet(_strata([graph.y for graph in graphs]), options, random)
        case "feature":
            sketches = [sketch(graph.x.mean(0).flatten().double(), _SKETCH) for graph in graphs]
            blur = options.alpha * random.normal(size=len(patients))
            sites = _in_order(_main_axis(torch.stack(sketches)) + blur, options.sites)
    for empty in np.setdiff1d(np.arange(options.sites), sites):
        sites[random.choice(np.flatnonzero(sites == np.bincount(sites).argmax()))] = empty
    return [replace(p, site=f"site{site + 1}") for p, site in zip(patients, sites, strict=True)]


def _in_order(scores: NDArray, sites: int) -> Sites:
    """Equal sites, the lowest scores going to the first."""
    return scores.argsort().argsort() * sites // len(scores)


def _dirichlet(strata: NDArray, options: Partition, random: np.random.Generator) -> Sites:
    """Each stratum is shared out in its own proportions (Hsu, Qi and Brown 2019)."""
    sites = np.zeros(len(strata), np.int64)
    for stratum in np.unique(strata):
        members = strata == stratum
        shares = random.dirichlet(np.full(options.sites, options.alpha))
        sites[members] = random.choice(options.sites, members.sum(), p=shares)
    return sites


def _strata(labels: list[Tensor]) -> NDArray:
    """Patients with equal labels or, where labels vary too freely, quarters of their main axis."""
    means = torch.stack([y.double().mean(0).flatten() for y in labels]).nan_to_num(0)
    kinds, strata = means.unique(dim=0, return_inverse=True)
    return strata.numpy() if len(kinds) <= _MOST_STRATA else _in_order(_main_axis(means), 4)


def _main_axis(rows: Tensor) -> NDArray:
    """Each row's place along the first principal component, in standard deviations."""
    left, *_ = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
    return left[:, 0].numpy() * len(rows) ** 0.5
