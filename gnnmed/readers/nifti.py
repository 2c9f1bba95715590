"""Images that nibabel reads: NIfTI, MGH and CIFTI."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from gnnmed.errors import InputError
from gnnmed.readers.damage import COPY_AGAIN

MOST_VOXELS = 1 << 28
"""In one volume: 645 a side."""


@contextmanager
def open_image(path: Path) -> Iterator[Any]:
    """An image whose voxels are not read yet. Damage found within the block is an `InputError`."""
    path.stat()
    try:
        image = _load(path)
        if math.prod(getattr(image, "shape", ())[:3]) > MOST_VOXELS:
            rule = f"The image is {image.shape}; the limit is {MOST_VOXELS:,} voxels a volume."
            raise InputError(rule, file=path, mend="Crop or downsample it.")
        yield image
    except (ImageFileError, HeaderDataError, OSError, EOFError, zlib.error) as error:
        rule = f"The image cannot be read: {str(error).splitlines()[0].rstrip('.')}."
        raise InputError(rule, file=path, mend=COPY_AGAIN) from None


def _load(path: Path) -> Any:
    try:
        return nibabel.load(path)
    except Exception as error:  # A damaged header raises all manner of things.
        raise ImageFileError(str(error) or "its header is damaged") from None


def read_volume(path: Path) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """An image's values, less trailing axes of length one, and its affine to millimetres."""
    with open_image(path) as image:
        if not isinstance(image, nibabel.spatialimages.SpatialImage):
            raise InputError("This is not a volume.", file=path, mend="Save it as NIfTI.")
        if math.prod(image.shape) > 4 * MOST_VOXELS:
            rule = f"The image is {image.shape}; the limit is {4 * MOST_VOXELS:,} values."
            raise InputError(rule, file=path, mend="Crop or downsample it.")
        values = np.asarray(image.dataobj)
    while values.ndim > 3 and values.shape[-1] == 1:
        values = values[..., 0]
    return values, image.affine
