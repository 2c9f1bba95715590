"""From cells back to the voxels or pixels of a scan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from gnnmed.anatomy.refinement import refine
from gnnmed.anatomy.scans import Grid, Scan, resample
from gnnmed.frames.base import LabelFrame, LabelMap, label_map
from gnnmed.frames.volume_files import map_files
from gnnmed.report.overlays import slices_overlay


@dataclass(frozen=True, kw_only=True, eq=False)
class GridFrame(LabelFrame):
    """The graph is built on a working grid, and its labels are resampled to the scan's own."""

    nodes: int
    cell_of: Tensor
    """Each working voxel's node, or −1 for one that is always background."""
    picture: Tensor
    """The working image in 256 greys, for overlays."""
    working_affine: Tensor
    affine: Tensor
    shape: Sequence[int]
    blur: float = 0.0
    """In working voxels. Blending the cells' probabilities draws borders finer than a cell."""

    @property
    def native(self) -> Grid:
        return Grid(self.shape, self.affine.numpy())

    @property
    def working(self) -> Grid:
        return Grid(self.cell_of.shape, self.working_affine.numpy())

    def counts(self, classes: int) -> Tensor:
        assert self.truth is not None
        cell_of = self.cell_of.numpy()
        truth = resample(self.truth.numpy(), self.native, self.working, nearest=True, fill=-1)
        known = (cell_of >= 0) & (truth >= 0)
        keys = cell_of[known].astype(np.int64) * classes + truth[known]
        counts = np.bincount(keys, minlength=self.nodes * classes)
        return torch.from_numpy(counts).view(-1, classes).float()

    def spread(self, chances: NDArray[np.float32]) -> Iterator[NDArray[np.float32]]:
        for index, column in enumerate(chances.T):
            painted = np.append(column, np.float32(index == 0))[self.cell_of.numpy()]
            painted = ndimage.gaussian_filter(painted, self.blur, mode="nearest", truncate=3)
            yield resample(painted, self.working, self.native)

    def refined(self, chances: Tensor) -> LabelMap:
        """As `decode`, with the uncertain voxels relabelled by the image."""
        image = resample(self.picture.float().numpy(), self.working, self.native)
        spread = np.stack(list(self.spread(chances.detach().float().cpu().numpy())))
        return label_map(iter(refine(Scan(image[None], self.native.affine), spread)))

    def border(self, region: NDArray[np.bool_]) -> NDArray[np.float64]:
        return self.native.world(np.argwhere(region & ~ndimage.binary_erosion(region)))

    def size(self, region: NDArray[np.bool_]) -> float:
        return float(region.sum() * abs(np.linalg.det(self.native.affine)))

    def files(self, found: LabelMap, classes: Sequence[str]) -> dict[str, bytes]:
        def shown(values: NDArray[Any]) -> NDArray[Any]:
            return resample(values, self.native, self.working, nearest=True, fill=0)

        doubt = None if found.uncertainty is None else shown(found.uncertainty)
        overlay = slices_overlay(self.picture.numpy(), shown(found.labels), doubt, classes)
        return {**map_files(found, self.native), ".overlay.png": overlay}


def greys(values: NDArray[Any]) -> Tensor:
    low, high = float(values.min()), float(values.max())
    return torch.from_numpy(((values - low) * (255 / (high - low or 1))).astype(np.uint8))
