"""Brain atlases: volumes whose voxels hold a region's number."""

from pathlib import Path

import nibabel
import numpy as np
from numpy.typing import NDArray

from gnnmed.errors import InputError


def region_centres(path: Path) -> NDArray[np.float64]:
    """[regions, 3] centres of mass in millimetres, in the order of the regions' numbers."""
    try:
        image = nibabel.squeeze_image(nibabel.load(path))
        labels = np.asarray(image.dataobj)
    except (nibabel.filebasedimages.ImageFileError, OSError, EOFError) as error:
        raise InputError(f"The atlas cannot be read as NIfTI: {error}.", file=path) from None
    if labels.ndim != 3 or (labels != labels.round()).any():
        raise InputError("An atlas must be a 3-D volume of whole numbers.", file=path)
    voxels = np.argwhere(labels > 0)
    _, region, sizes = np.unique(labels[labels > 0], return_inverse=True, return_counts=True)
    centres = np.stack([np.bincount(region, axis) / sizes for axis in voxels.T], axis=1)
    return nibabel.affines.apply_affine(image.affine, centres)
