"""Images that nibabel reads: NIfTI, MGH and CIFTI."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip, isal_zlib
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError, SpatialImage
from nibabel.volumeutils import apply_read_scaling
from numpy.typing import NDArray

from gnnmed.errors import InputError
from gnnmed.readers.damage import COPY_AGAIN
from gnnmed.records.notes import note

MOST_VOXELS = 1 << 28
"""In one volume: 645 a side."""

_MILLIMETRES = {1: 1e3, 3: 1e-3}
_SECONDS = {8: 1.0, 16: 1e-3, 24: 1e-6}
"""By the bits of the header's `xyzt_units`, which nibabel reports but does not apply."""
_MOST_PADDING = 1 << 24
_DAMAGE: Any = (ImageFileError, HeaderDataError, OSError, EOFError, zlib.error, isal_zlib.error)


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
    except _DAMAGE as error:
        rule = f"The image cannot be read: {str(error).splitlines()[0].rstrip('.')}."
        raise InputError(rule, file=path, mend=COPY_AGAIN) from None


def _load(path: Path) -> Any:
    try:
        return nibabel.load(path)
    except Exception as error:  # A damaged header raises all manner of things.
        raise ImageFileError(str(error) or "its header is damaged") from None


@contextmanager
def stored_voxels(image: Any) -> Iterator[Any]:
    """A stream of the voxels' bytes. It is read to its end, where gzip's checksum is."""
    path = Path(image.file_map["image"].filename)
    opener: Any = igzip.open if path.suffix.lower() in (".gz", ".mgz") else ImageOpener
    # Where a header gives an offset of zero, nibabel would take the header for voxels.
    least = image.header.single_vox_offset if getattr(image.header, "is_single", False) else 0
    with opener(path) as stream:
        stream.seek(max(image.dataobj.offset, least))
        yield stream
        stream.read(_MOST_PADDING)


def read_values(image: Any, path: Path) -> NDArray[Any]:
    """An open image's values, less trailing axes of length one."""
    if not isinstance(image, SpatialImage) or type(image.dataobj) is not ArrayProxy:
        raise InputError("This is not a NIfTI or MGH volume.", file=path, mend="Save it as NIfTI.")
    if not 0 < min(image.shape) <= math.prod(image.shape) <= 4 * MOST_VOXELS:
        rule = f"The image is {image.shape}; the limit is {4 * MOST_VOXELS:,} values."
        raise InputError(rule, file=path, mend="Crop or downsample it.")
    stored = image.dataobj
    values = np.empty(math.prod(image.shape), stored.dtype)
    with stored_voxels(image) as stream:
        if stream.readinto(values.view(np.uint8).data) < values.nbytes:
            raise EOFError("it ends before its last voxel")
    if stored.dtype.kind != "V":
        values = apply_read_scaling(values, np.float64(stored.slope), np.float64(stored.inter))
    # Whole numbers that were stored with a scale come back up to a step away, as labels may not.
    step = abs(stored.slope) if stored.dtype.kind in "iu" else 1
    if step < 0.25 and np.abs(values - values.round()).max() <= step:
        values = values.round()
    values = values.reshape(image.shape, order="F")
    while values.ndim > 3 and values.shape[-1] == 1:
        values = values[..., 0]
    return values


def placement(image: Any, path: Path, *, sided: bool) -> NDArray[np.float64]:
    """From an image's indices to millimetres. If `sided`, it must know left from right."""
    affine = np.array(image.affine, float)
    affine[:3] *= _MILLIMETRES.get(_units(image) & 0o07, 1)
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-18:
        raise InputError("The header gives the voxels no size.", file=path, mend="Mend its affine.")
    if doubt := _doubt_of_sides(image):
        rule, mend = f"{doubt}, so left and right are unknown.", "Mend its sform and qform."
        if sided:
            raise InputError(rule, file=path, mend=mend)
        note(rule, file=path, mend=mend)
    return affine


def _doubt_of_sides(image: Any) -> str | None:
    """nibabel would guess in the one case, and take the sform's word in the other."""
    header = image.header
    if isinstance(image, nibabel.MGHImage):
        return None
    codes = header.get("sform_code"), header.get("qform_code")
    if not any(codes):
        return "The header does not say where the image lies"
    if all(codes) and np.linalg.det(header.get_sform()) * header["pixdim"][0] < 0:
        return "The header's sform and qform mirror each other"
    return None


def repetition_time(image: Any) -> float | None:
    """In seconds, if the header has a unit of time."""
    unit = _SECONDS.get(_units(image) & 0o70)
    return unit and float(image.header["pixdim"][4]) * unit


def _units(image: Any) -> int:
    return int(image.header.get("xyzt_units", 0))


def read_volume(path: Path, *, sided: bool = False) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """An image's values, and its `placement`."""
    with open_image(path) as image:
        return read_values(image, path), placement(image, path, sided=sided)
