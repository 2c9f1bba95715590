"""Refinement of one segmentation by a GCN, after Soberanis-Mukul et al. 2020.

The uncertain voxels and the confident ones around them form a graph, whose edges are weak where
the image changes. Spreading the labels over it blurs them, except across such changes. A small GCN
then learns to restore them from the blur and from this scan's appearance, confident voxels counting
most. The given, spread and restored probabilities are averaged. It sees one scan and keeps nothing.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from gnnmed.anatomy.cells import both_ways, touching_within
from gnnmed.anatomy.scans import Grid, Scan, normalise
from gnnmed.layers.sparse import Operator, operator

_CONFIDENT = 0.9
_MARGIN = 2
"""Voxels of confident tissue to learn from, all round the uncertain ones."""
_SCALES = (0.7, 1.5, 3.0)
_HOPS, _HIDDEN, _STEPS, _RATE = 12, 16, 40, 0.03


def uncertain_voxels(chances: NDArray[np.float32]) -> NDArray[np.bool_]:
    return chances.max(0) < _CONFIDENT


def refine(scan: Scan, chances: NDArray[np.float32]) -> NDArray[np.float32]:
    """[classes, *shape] probabilities on the scan's grid, changed only where they are uncertain."""
    uncertain = uncertain_voxels(chances)
    region = ndimage.binary_dilation(uncertain, iterations=_MARGIN)
    if region.sum() < 2 or region.sum() == uncertain.sum():
        return chances
    looks = torch.from_numpy(np.stack([column[region] for column in _appearance(scan)], axis=1))
    looks = (looks - looks.mean(0)) / looks.std(0).clamp(min=1e-6)
    given = torch.from_numpy(np.ascontiguousarray(chances[:, region].T))
    mean, blurred = _edge_aware_mean(region, looks[:, 0]), given
    for _ in range(_HOPS):
        blurred = mean @ blurred
    restored = _restore(given, blurred, looks, mean)
    refined = chances.copy()
    refined[:, uncertain] = ((given + blurred + restored) / 3).numpy()[uncertain[region]].T
    return refined


def chances_of(labels: NDArray[np.int16], classes: int, grid: Grid) -> NDArray[np.float32]:
    """Probabilities that agree with a plain label map, and are uncertain along its borders."""
    sigma = grid.spacing.min() / grid.spacing
    each = [(labels == at).astype(np.float32) for at in range(classes)]
    return np.stack([(one + ndimage.gaussian_filter(one, sigma)) / 2 for one in each])


def _appearance(scan: Scan) -> Iterator[NDArray[np.float32]]:
    steps = scan.grid.spacing.min() / scan.grid.spacing
    for channel in map(normalise, scan.values):
        yield (finer := channel)
        for scale in _SCALES:
            smooth = ndimage.gaussian_filter(channel, scale * steps, mode="nearest")
            yield finer - smooth
            finer = smooth


def _edge_aware_mean(region: NDArray[np.bool_], intensity: Tensor) -> Operator:
    nodes = len(intensity)
    mean = operator(torch.from_numpy(both_ways(touching_within(region), nodes)), nodes, loops=True)
    targets = mean.targets
    contrast = (intensity[targets] - intensity[mean.rows.columns]).square()
    weights = (-1.5 * contrast / contrast.mean().clamp(min=1e-12)).exp()
    return mean.weighted(weights / torch.zeros(nodes).index_add(0, targets, weights)[targets])


@torch.enable_grad()
def _restore(given: Tensor, blurred: Tensor, looks: Tensor, mean: Operator) -> Tensor:
    """[nodes, classes] probabilities from the GCN."""
    start = 2 * (blurred + 0.01).log()
    x = torch.cat([start / 4, looks, mean @ looks, torch.ones(len(looks), 1)], dim=1)
    first = torch.randn(x.shape[1], _HIDDEN, generator=torch.Generator().manual_seed(0))
    first = (first / (3 * x.shape[1]) ** 0.5).requires_grad_()
    last = torch.zeros(_HIDDEN, given.shape[1], requires_grad=True)
    optimiser = torch.optim.Adam([first, last], _RATE)
    wanted = (given * given.amax(1, keepdim=True) ** 10).T.contiguous() / len(given)

    def log_chances() -> Tensor:
        return (start + mean @ ((x @ first).relu() @ last)).T.contiguous().log_softmax(0)

    for _ in range(_STEPS):
        optimiser.zero_grad()
        (-log_chances() * wanted).sum().backward()
        optimiser.step()
    return log_chances().detach().exp().T
