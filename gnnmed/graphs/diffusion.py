"""Diffusion MRI as a graph over space and q-space (Chen et al. 2018; Hong et al. 2019).

A node is a voxel and a weighting. It is joined to the same weighting in the voxels beside it, and
to the closest weightings in its own voxel.
"""

from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field

from gnnmed.anatomy.cells import both_ways, touching_within
from gnnmed.anatomy.qspace import Scheme
from gnnmed.anatomy.scans import Grid
from gnnmed.errors import InputError
from gnnmed.frames.signal import SignalFrame
from gnnmed.graphs.base import Layout, builders
from gnnmed.graphs.scanned import Anatomical, check_nodes, file_name
from gnnmed.options import Options
from gnnmed.pyg import Data
from gnnmed.readers.diffusion import read_scheme
from gnnmed.readers.scans import read_label_map, read_scan
from gnnmed.records.notes import note
from gnnmed.records.record import Record

_FEATURES = 10


@builders.register
class Diffusion(Anatomical):
    """A complete scan has a part withheld, to learn from. A scan with gaps has those predicted."""

    Reading: ClassVar[type[Options]] = Options

    kind: str = "diffusion"
    withhold: Literal["directions", "slices"] = "directions"
    """Whole volumes, or slices that alternate from one volume to the next."""
    factor: int = Field(2, ge=2, le=8)
    """One part in this many is kept."""
    neighbours: int = Field(2, ge=1, le=16)
    """In q-space."""

    def describe(self) -> Layout:
        return Layout(None, _FEATURES, frame=SignalFrame)

    def build(self, record: Record) -> list[Data]:
        path, *tables = (record.files[file_name(record, n)] for n in ("image", "bvals", "bvecs"))
        scheme, weighted = read_scheme(*tables)
        signal, grid = _read_signal(path, len(weighted))
        mask = _mask(record, signal[..., ~weighted], grid, path)
        voxels, count = np.argwhere(mask), len(scheme.strengths)
        check_nodes(len(voxels) * count, path, "Give the record a smaller mask.")

        values = signal[mask][:, weighted].astype(float)
        acquired = self._acquired(signal[..., weighted], scheme)
        if acquired[voxels[:, 2]].sum(1).min() < 3:
            raise InputError("Each slice needs three weighted volumes to start from.", file=path)
        seen = acquired[voxels[:, 2]]
        x, interpolated, unit = _features(np.where(seen, values, 0), seen, scheme)
        graph = Data(
            x=torch.from_numpy(x.reshape(-1, _FEATURES)).float(),
            edge_index=torch.from_numpy(self._edges(mask, scheme)),
            pos=torch.from_numpy(grid.world(voxels).repeat(count, axis=0)).float(),
        )
        graph.frame = SignalFrame(
            signal=torch.from_numpy(signal),
            affine=torch.from_numpy(grid.affine),
            mask=torch.from_numpy(mask),
            weighted=torch.from_numpy(weighted),
            wanted=torch.from_numpy(~seen.ravel()),
            interpolated=torch.from_numpy(interpolated.ravel()).float(),
            unit=unit,
        )
        return [graph]

    def _acquired(self, signal: NDArray[np.float32], scheme: Scheme) -> NDArray[np.bool_]:
        """[slices, volumes]: what the model may see."""
        present = np.isfinite(signal).max((0, 1))
        if not present.all():
            return present
        ranks, shells = scheme.ranks(), scheme.shells()
        if self.withhold == "slices":
            return (np.arange(len(present))[:, None] + ranks) % self.factor == 0
        return present & (ranks * self.factor < np.bincount(shells)[shells])

    def _edges(self, mask: NDArray[np.bool_], scheme: Scheme) -> NDArray[np.int64]:
        voxels, count = int(mask.sum()), len(scheme.strengths)
        in_space = touching_within(mask)[..., None] * count + np.arange(count)
        closest = (scheme.distances() + 9 * np.eye(count)).argsort(1)[:, : self.neighbours]
        near = np.stack(np.broadcast_arrays(np.arange(count)[:, None], closest)).reshape(2, -1, 1)
        in_q = near + count * np.arange(voxels)
        return both_ways(np.hstack([in_space.reshape(2, -1), in_q.reshape(2, -1)]), voxels * count)


def _read_signal(path: Path, volumes: int) -> tuple[NDArray[np.float32], Grid]:
    """[*shape, volumes]. Those that the tables list beyond the file's own are NaN."""
    scan = read_scan(path, 3)
    if not 1 < len(scan.values) <= volumes:
        rule = f"The scan has {len(scan.values)} volume(s), but its tables list {volumes}."
        raise InputError(rule, file=path, mend="Check that the files belong together.")
    if len(scan.values) < volumes:
        note(f"The last {volumes - len(scan.values)} listed volumes will be predicted.", file=path)
    values = scan.values.astype(np.float32)
    signal = np.full((*scan.grid.shape, volumes), np.nan, np.float32)
    signal[..., : len(values)] = np.moveaxis(np.where(np.isinf(values), np.nan, values), 0, -1)
    return signal, scan.grid


def _mask(record: Record, plain: NDArray[Any], grid: Grid, path: Path) -> NDArray[np.bool_]:
    """Voxels with signal in the unweighted volumes, within the record's `mask` if it has one."""
    level = np.nan_to_num(plain).max(-1)
    mask = level > 0.05 * np.percentile(level, 99)
    if "mask" in record.files:
        codes, names = read_label_map(record.files["mask"], grid)
        mask &= (np.array(names) != "0")[codes]
    if not mask.any():
        raise InputError("No voxel has any signal.", file=path, mend="Check it and its mask.")
    return mask


def _features(
    values: NDArray[np.float64], seen: NDArray[np.bool_], scheme: Scheme
) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
    """[voxels, volumes, features] from each voxel's own signal, its interpolation, and their unit.

    The unit is the interpolation's error on acquired values that it is not given.
    """
    values = np.nan_to_num(values)
    level = values[seen].mean() or 1.0
    fits, left_out, gaps = (
        np.zeros((4, *values.shape)),
        np.zeros(values.shape),
        np.zeros(seen.shape),
    )
    patterns, pattern_of = np.unique(seen, axis=0, return_inverse=True)
    for index, acquired in enumerate(patterns):
        rows = pattern_of == index
        given = values[rows][:, acquired]
        matrices = [scheme.spherical(acquired, order) for order in (8, 2, 0)]
        fits[:3, rows] = [given @ matrix.T for matrix in matrices]
        logarithm = np.log((given / level).clip(0.02)) @ scheme.tensor(acquired).T
        fits[3, rows] = level * np.exp(logarithm.clip(max=5))
        slack = (1 - matrices[0][acquired].diagonal()).clip(0.05)
        left_out[np.ix_(rows, acquired)] = (given - fits[0, rows][:, acquired]) / slack
        gaps[rows] = scheme.distances()[:, acquired].min(1)
    sharp, smooth, mean, tensor = fits
    unit = float(np.sqrt(np.mean(left_out[seen] ** 2))) or 1.0
    spread = np.sqrt((left_out**2).sum(1) / seen.sum(1))[:, None]
    columns = [
        *(each / unit for each in (left_out, sharp - mean, smooth - sharp, tensor - sharp, spread)),
        sharp / unit / 4,
        seen - 0.5,
        4 * gaps,
        scheme.strengths / 2000,
        np.log(np.bincount(scheme.shells())[scheme.shells()]) / 2 - 1,
    ]
    return np.stack(np.broadcast_arrays(*columns), axis=-1).clip(-20, 20), sharp, unit
