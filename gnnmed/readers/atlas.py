"""Brain atlases, whose voxels hold a region's number, and the mean series of their regions."""

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from gnnmed.errors import InputError
from gnnmed.readers.nifti import open_image, placement, read_volume, stored_voxels

MOST_VOLUMES = 100_000


@dataclass(frozen=True, eq=False)
class Atlas:
    numbers: NDArray[np.int64]
    """The regions' own numbers, rising. This is the order of the nodes."""
    regions: NDArray[np.int32]
    """For each voxel, its region's position in `numbers`, or −1."""
    affine: NDArray[np.float64]

    def centres(self) -> NDArray[np.float64]:
        """[regions, 3] centres of mass in millimetres."""
        voxels, region = np.argwhere(self.regions >= 0), self.regions[self.regions >= 0]
        sums = np.stack([np.bincount(region, axis) for axis in voxels.T], axis=1)
        return nibabel.affines.apply_affine(self.affine, sums / np.bincount(region)[:, None])


def read_atlas(path: Path) -> Atlas:
    labels, affine = read_volume(path, sided=True)
    if labels.ndim != 3 or not np.allclose(labels, labels.round(), rtol=0, atol=0.01):
        raise InputError("An atlas must be a 3-D volume of whole numbers.", file=path)
    labels = labels.round().astype(np.int64)
    numbers = np.unique(labels[labels > 0])
    regions = np.where(labels > 0, numbers.searchsorted(labels), -1)
    return Atlas(numbers, regions.astype(np.int32), affine)


@lru_cache(maxsize=16)
def _on_grid(atlas: Atlas, shape: tuple[int, ...], affine: bytes) -> tuple[NDArray[Any], ...]:
    """A scan's voxels in the order of their regions, each taking its nearest atlas voxel's.

    Also the regions that have any, and where each of those starts.
    """
    from scipy.ndimage import affine_transform

    to_atlas = np.linalg.solve(atlas.affine, np.frombuffer(affine).reshape(4, 4)).round(6)
    regions = affine_transform(
        atlas.regions, to_atlas, output_shape=shape, order=0, mode="grid-constant", cval=-1
    ).ravel(order="F")
    voxels = np.argsort(regions, kind="stable")[(regions < 0).sum() :]
    return voxels, *np.unique(regions[voxels], return_index=True)


def region_series(path: Path, atlas: Atlas) -> NDArray[np.float64]:
    """[time, regions] means of a 4-D NIfTI scan, which is read one volume at a time.

    A region with no voxel on the scan's grid is zero throughout. So is a voxel that is NaN.
    """
    with open_image(path) as image:
        _check_scan(image, path)
        grid, stored, affine = image.shape[:3], image.dataobj, placement(image, path, sided=True)
        voxels, present, starts = _on_grid(atlas, grid, affine.tobytes())
        if 2 * len(present) <= len(atlas.numbers):
            rule = f"Only {len(present)} of the atlas's {len(atlas.numbers)} regions are in view."
            raise InputError(rule, file=path, mend="Register the scan to the atlas's space.")
        sums = np.empty((image.shape[3], len(present)))
        volume = np.empty(math.prod(grid), stored.dtype)
        with stored_voxels(image) as stream:
            for at, row in enumerate(sums):
                if stream.readinto(volume.view(np.uint8).data) < volume.nbytes:
                    raise EOFError(f"it ends in volume {at + 1} of {len(sums)}")
                values = volume.take(voxels, mode="wrap").astype(np.float64)
                np.add.reduceat(values, starts, out=row)
                if not np.isfinite(row).all():
                    np.add.reduceat(np.where(np.isfinite(values), values, 0), starts, out=row)
    series = np.zeros((len(sums), len(atlas.numbers)))
    series[:, present] = sums / np.diff(starts, append=len(voxels)) * stored.slope + stored.inter
    return series


def _check_scan(image: Any, path: Path) -> None:
    if len(image.shape) != 4 or image.get_data_dtype().kind not in "iuf":
        rule = f"A functional scan has four axes of real numbers; this one is {image.shape}."
        raise InputError(rule, file=path, mend="Name the BOLD series, not a mask or a mean.")
    if image.shape[3] > MOST_VOLUMES:
        rule = f"The scan has {image.shape[3]:,} volumes; the limit is {MOST_VOLUMES:,}."
        raise InputError(rule, file=path)
