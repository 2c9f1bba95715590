"""Training on a part of a graph that is too large for one pass (Chiang et al. 2019).

The part is a function of the patient's own graph and of the weights that the coordinator sent. It
changes from step to step, involves no other patient, and still gives one gradient to clip.
"""

import copy
import itertools
from collections.abc import Iterable

import torch
from torch import Tensor

from gnnmed.layers.sparse import Operator
from gnnmed.layers.weights import seeded_by
from gnnmed.pyg import Data

_STRATA = 2
"""Halvings of which both halves are kept, so that a step sees four regions of a scan."""


def sample_clusters(graphs: Data, most: int, weights: Iterable[Tensor]) -> Data:
    """Prepared graphs, cut down to about `most` nodes each. Every node is as likely to be kept."""
    starts = graphs.ptr.tolist()
    if int(graphs.ptr.diff().max()) <= most:
        return graphs
    random = seeded_by(weights)
    everyone = torch.arange(starts[-1], device="cpu")
    places = graphs.pos.cpu() if "pos" in graphs else everyone.float()[:, None]
    kept = [
        _choose(everyone[first:last], places, most, _STRATA, random).sort().values
        for first, last in itertools.pairwise(starts)
    ]
    nodes = torch.cat(kept).to(graphs.x.device)
    part = copy.copy(graphs)
    for name, value in graphs:
        if isinstance(value, Operator):
            part[name] = value.among(nodes)
        elif isinstance(value, Tensor) and len(value) == starts[-1]:
            part[name] = value[nodes]
    part.ptr = graphs.ptr.new_tensor([0, *map(len, kept)]).cumsum(0)
    return part


def _choose(
    nodes: Tensor, places: Tensor, most: int, strata: int, random: torch.Generator
) -> Tensor:
    """Halve the nodes across a random direction until few enough are left."""
    if len(nodes) <= most:
        return nodes
    direction = torch.randn(places.shape[1], generator=random, device="cpu").to(places)
    halves = nodes[(places[nodes] @ direction).argsort(stable=True)].chunk(2)
    if not strata:
        return _choose(halves[0], places, most, 0, random)
    return torch.cat([_choose(half, places, most // 2, strata - 1, random) for half in halves])
