"""Label maps and volumes as NIfTI or PNG."""

import gzip
import io
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gnnmed.anatomy.scans import Grid
from gnnmed.frames.base import LabelMap
from gnnmed.report.overlays import palette


def map_files(found: LabelMap, grid: Grid) -> dict[str, bytes]:
    """NIfTI for a volume, and PNG for a picture."""
    maps = {name: values for name, values in found._asdict().items() if values is not None}
    if len(grid.shape) == 3:
        return {f".{name}.nii.gz": nifti_bytes(values, grid) for name, values in maps.items()}
    return {f".{name}.png": _png_bytes(values) for name, values in maps.items()}


def nifti_bytes(values: NDArray[Any], grid: Grid) -> bytes:
    image = nibabel.Nifti1Image(values, grid.affine)
    image.set_qform(grid.affine, code="aligned")
    image.header.set_xyzt_units("mm")
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)


def _png_bytes(values: NDArray[Any]) -> bytes:
    """Shares become greys. Labels keep their numbers, under a palette that shows them."""
    shares = values.dtype.kind == "f"
    image = Image.fromarray(((255 * values).round() if shares else values).astype(np.uint8))
    if not shares:
        image.putpalette((255 * palette(256)).astype(np.uint8).tobytes())
    stream = io.BytesIO()
    image.save(stream, "PNG")
    return stream.getvalue()
