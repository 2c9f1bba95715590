"""Grids cut into cells, which are a graph's nodes: their neighbours and their features."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from gnnmed.extras import require

_WAVES = (1, 2)


class Cells:
    def __init__(self, cell_of: NDArray[Any]) -> None:
        """`cell_of` numbers each voxel's cell from zero, leaving no number out."""
        self.cell_of = cell_of
        self._flat = cell_of.ravel().astype(np.intp)
        self.sizes = np.bincount(self._flat)

    def mean(self, values: NDArray[Any]) -> NDArray[np.float64]:
        return np.bincount(self._flat, values.ravel()) / self.sizes

    def centres(self) -> NDArray[np.float64]:
        """[cells, axes], as indices."""
        shape = self.cell_of.shape
        axes: Sequence[NDArray[Any]] = np.indices(shape, sparse=True)
        return np.stack([self.mean(np.broadcast_to(axis, shape)) for axis in axes], axis=1)

    def touching(self) -> NDArray[np.int64]:
        """[2, pairs] of cells that share a face."""
        keys, count = [], len(self.sizes)
        for axis in range(self.cell_of.ndim):
            rolled = np.moveaxis(self.cell_of, axis, 0)
            differ = rolled[:-1] != rolled[1:]
            keys.append(distinct(rolled[:-1][differ].astype(np.int64) * count + rolled[1:][differ]))
        return np.stack(np.divmod(np.concatenate(keys), count))


def touching_within(mask: NDArray[np.bool_]) -> NDArray[np.int64]:
    """[2, pairs] of a mask's voxels that share a face, numbered in their order in the mask."""
    numbers = np.zeros(mask.shape, np.int32)
    numbers[mask] = np.arange(1, mask.sum() + 1)
    pairs = Cells(numbers).touching() - 1
    return pairs[:, (pairs >= 0).all(0)]


def distinct(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Sorting is many times quicker here than the hashing of `np.unique`."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def both_ways(pairs: NDArray[Any], nodes: int) -> NDArray[np.int64]:
    """[2, pairs] → PyG's `edge_index` of the undirected graph, without loops or repeats."""
    one, other = pairs[:, pairs[0] != pairs[1]].astype(np.int64)
    keys = distinct(np.concatenate([one * nodes + other, other * nodes + one]))
    return np.stack(np.divmod(keys, nodes))


def blocks(shape: Sequence[int], side: int) -> Cells:
    """Square cells, numbered row by row."""
    counts = [math.ceil(size / side) for size in shape]
    numbers = np.arange(math.prod(counts), dtype=np.int32).reshape(counts)
    return Cells(numbers[np.ix_(*[np.arange(size) // side for size in shape])])


def supervoxels(values: NDArray[np.float32], side: int, compactness: float) -> Cells:
    """SLIC (Achanta et al. 2012) on [channels, *shape]: cells that follow edges in the image."""
    if side == 1 or min(values.shape[1:]) < side:
        return blocks(values.shape[1:], side)
    found = require("skimage.segmentation", "imaging").slic(
        np.moveaxis(values, 0, -1),
        n_segments=max(1, values[0].size // side ** (values.ndim - 1)),
        compactness=compactness,
        max_num_iter=3,
        convert2lab=False,
        enforce_connectivity=False,
        start_label=0,
    )
    used = np.bincount(found.ravel()) > 0
    return Cells((used.cumsum(dtype=np.int32) - 1)[found])


def texture_width(axes: int, scales: int) -> int:
    return 2 + scales * (2 + 2 * axes)


def texture(
    values: NDArray[np.float32], cells: Cells, scales: Sequence[float]
) -> Iterator[NDArray[np.float64]]:
    """Columns that describe one channel in and around each cell.

    They are its mean and spread and, at each scale, the contrast with the next finer one, the
    gradient and its length, and the Hessian's eigenvalues, which tell tubes, sheets and blobs.
    """
    finer = cells.mean(values)
    yield finer
    yield _order_one(np.sqrt((cells.mean(values**2) - finer**2).clip(0) + 1e-4))
    axes = range(values.ndim)
    for scale in scales:
        smooth = ndimage.gaussian_filter(values, scale, mode="nearest", truncate=3)
        level = cells.mean(smooth)
        yield _order_one(finer - level)
        finer = level
        gradient = np.zeros((len(level), values.ndim))
        hessian = np.zeros((len(level), values.ndim, values.ndim))
        for one in axes:
            slope = _derivative(smooth, one)
            gradient[:, one] = cells.mean(slope)
            for other in axes[: one + 1]:
                hessian[:, one, other] = cells.mean(_derivative(slope, other))
        yield from _order_one(gradient).T
        yield _order_one(np.linalg.norm(gradient, axis=1))
        yield from _order_one(np.linalg.eigvalsh(hessian)).T


def _derivative(values: NDArray[np.float32], axis: int) -> NDArray[np.float32]:
    return np.gradient(values, axis=axis) if values.shape[axis] > 1 else np.zeros_like(values)


def _order_one(response: NDArray[Any]) -> NDArray[np.float64]:
    """Each image sets its own scale, so that a scanner's contrast and noise matter less."""
    return np.arcsinh(response / (np.abs(response).mean() + 1e-6))


def position_width(axes: int) -> int:
    return axes * (1 + 2 * len(_WAVES))


def position(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """[nodes, axes] from −1 to 1 → the same, and waves along each axis."""
    waves = [wave(np.pi * count * places) for count in _WAVES for wave in (np.sin, np.cos)]
    return np.concatenate([1.5 * places, *waves], axis=1)
