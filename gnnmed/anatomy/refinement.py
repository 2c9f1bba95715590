"""Refinement of one segmentation by a GCN, after Soberanis-Mukul et al. 2020.

The uncertain voxels and the confident ones around them form a graph. A small GCN learns the
confident labels from this scan's own appearance, and its verdict on each uncertain voxel is weighed
with the first model's. It sees one scan, keeps nothing, and costs no privacy budget.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.anatomy.cells import both_ways, touching_within
from gnnmed.anatomy.scans import Scan, normalise
from gnnmed.layers.sparse import Operator, operator

_CONFIDENT = 0.9
_MARGIN = 2
"""Voxels of confident tissue to learn from, all round the uncertain ones."""
_SCALES = (0.7, 1.5, 3.0)
_HIDDEN, _STEPS, _RATE = 16, 60, 0.03
_WEIGHT = 0.5


def refine(scan: Scan, chances: NDArray[np.float32]) -> NDArray[np.float32]:
    """[classes, *shape] probabilities on the scan's grid, changed only where they are uncertain."""
    labels, uncertain = chances.argmax(0), chances.max(0) < _CONFIDENT
    region = ndimage.binary_dilation(uncertain, iterations=_MARGIN)
    known = torch.from_numpy(~uncertain[region])
    y = torch.from_numpy(labels[region])[known]
    taught, y, counts = y.unique(return_inverse=True, return_counts=True)
    if len(taught) < 2:
        return chances
    x = torch.from_numpy(np.stack([column[region] for column in _appearance(scan)], axis=1))
    x = (x - x.mean(0)) / x.std(0).clamp(min=1e-6)
    edges = torch.from_numpy(both_ways(touching_within(region), len(x)))
    verdict = _fit(x, operator(edges, len(x), loops=True), known, y, counts)[~known]

    # A class with no confident voxel is neither helped nor harmed.
    evidence = torch.zeros(len(verdict), len(chances))
    evidence[:, taught] = verdict.log_softmax(1) + np.log(len(taught))
    prior = torch.from_numpy(chances[:, uncertain].T).clamp(min=1e-9).log()
    refined = chances.copy()
    refined[:, uncertain] = (prior + _WEIGHT * evidence).softmax(1).T.numpy()
    return refined


def _appearance(scan: Scan) -> Iterator[NDArray[np.float32]]:
    steps = scan.grid.spacing.min() / scan.grid.spacing
    for channel in map(normalise, scan.values):
        yield channel
        finer = channel
        for scale in _SCALES:
            smooth = ndimage.gaussian_filter(channel, scale * steps, mode="nearest")
            yield finer - smooth
            finer = smooth


def _fit(x: Tensor, mean: Operator, known: Tensor, y: Tensor, counts: Tensor) -> Tensor:
    """Logits for every node. Classes weigh the same, so these say nothing of how common each is."""
    x = torch.cat([x, mean @ x], dim=1)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        first, last = nn.Linear(x.shape[1], _HIDDEN), nn.Linear(_HIDDEN, 2 * len(counts))
    optimiser = torch.optim.Adam([*first.parameters(), *last.parameters()], _RATE)

    def logits() -> Tensor:
        own, sent = last(first(x).relu()).chunk(2, dim=1)
        return own + mean @ sent

    with torch.enable_grad():
        for _ in range(_STEPS):
            optimiser.zero_grad()
            functional.cross_entropy(logits()[known], y, 1 / counts).backward()
            optimiser.step()
    return logits().detach()


def chances_of(
    labels: NDArray[np.int16], classes: int, spacing: Sequence[float]
) -> NDArray[np.float32]:
    """Probabilities for a plain label map, which is uncertain within two voxels of a border."""
    sigma = 1.5 * min(spacing) / np.asarray(spacing)
    each = [(labels == at).astype(np.float32) for at in range(classes)]
    return np.stack([0.3 * one + 0.7 * ndimage.gaussian_filter(one, sigma) for one in each])
