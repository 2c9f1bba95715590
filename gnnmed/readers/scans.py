"""Volumes, pictures and their label maps, whatever their format."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from gnnmed.anatomy.scans import Grid, Scan, resample
from gnnmed.errors import InputError
from gnnmed.readers.dicom import is_dicom, read_frame, read_series, series_files
from gnnmed.readers.nifti import read_volume

MOST_PIXELS = 1 << 26
_MOST_LABELS = 4096


def is_volume(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz", ".mgh", ".mgz"))


def scan_files(path: Path) -> list[Path]:
    if path.is_dir():
        return series_files(path)
    if path.suffix in (".hdr", ".img"):
        return [path.with_suffix(".hdr"), path.with_suffix(".img")]
    return [path]


def read_scan(path: Path, axes: int) -> Scan:
    """A volume (NIfTI, MGH or a DICOM folder) if `axes` is 3, or else a picture."""
    if axes == 2:
        return read_frame(path) if is_dicom(path) else picture(_pixels(path, labels=False), path)
    if path.is_dir():
        return read_series(path)
    values, affine = read_volume(path)
    if values.ndim not in (3, 4) or values.dtype.kind not in "buif":
        rule = f"A volume holds real numbers on three axes, not {values.dtype} of {values.shape}."
        raise InputError(rule, file=path, mend='For pictures, set graph.kind = "image".')
    return Scan(values[None] if values.ndim == 3 else np.moveaxis(values, 3, 0), affine)


def picture(pixels: NDArray[Any], path: Path) -> Scan:
    """From [rows, columns] or [rows, columns, colours]."""
    if pixels.ndim not in (2, 3) or (pixels.ndim == 3 and pixels.shape[2] not in (1, 3)):
        rule = f"A picture is [rows, columns] or [rows, columns, 3], not {list(pixels.shape)}."
        raise InputError(rule, file=path)
    return Scan(np.moveaxis(np.atleast_3d(pixels), -1, 0), np.eye(3))


def _pixels(path: Path, *, labels: bool) -> NDArray[Any]:
    try:
        with Image.open(path) as opened:
            if opened.width * opened.height > MOST_PIXELS:
                rule = f"The picture is {opened.size}; the limit is {MOST_PIXELS:,} pixels."
                raise InputError(rule, file=path, mend="Crop or shrink it.")
            if labels and opened.format == "JPEG":
                raise InputError("JPEG alters a mask's values.", file=path, mend="Save it as PNG.")
            image = ImageOps.exif_transpose(opened)
            plain = len(image.getbands()) == 1 and (labels or image.mode != "P")
            return np.asarray(image if plain else image.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        mend = "Save it as PNG, JPEG, TIFF or DICOM."
        raise InputError(f"The picture cannot be read: {error}.", file=path, mend=mend) from None


def read_label_map(path: Path, grid: Grid) -> tuple[NDArray[np.int16], list[str]]:
    """The labels on an image's own grid, as positions in a list of their values.

    A picture's colours are named as "#ff0000", and black and white are 0 and 1.
    """
    if len(grid.shape) == 2:
        values, names = _picture_labels(path, grid)
    else:
        values, names = _volume_labels(path, grid), {}
    found = np.unique(values)
    if len(found) > _MOST_LABELS or not (np.isfinite(found) & (found == found.round())).all():
        mend = "Resample label maps by nearest neighbour."
        raise InputError("A label map holds a few whole numbers.", file=path, mend=mend)
    codes = np.searchsorted(found, values).astype(np.int16)
    return codes, [names.get(int(value), str(int(value))) for value in found]


def _picture_labels(path: Path, grid: Grid) -> tuple[NDArray[Any], dict[int, str]]:
    values = _pixels(path, labels=True).astype(np.int32)
    if values.shape[:2] != tuple(grid.shape):
        rule = f"The mask is {values.shape[:2]}, but its picture is {tuple(grid.shape)}."
        raise InputError(rule, file=path, mend="Check that they belong together.")
    if values.ndim == 3 and (values != values[..., :1]).any():
        values = values @ np.array([1 << 16, 1 << 8, 1], np.int32)
        return values, {value: f"#{value:06x}" for value in np.unique(values).tolist() if value}
    values = np.atleast_3d(values)[..., 0]
    return values, {255: "1"} if np.isin(values, (0, 255)).all() else {}


def _volume_labels(path: Path, grid: Grid) -> NDArray[Any]:
    scan = read_scan(path, 3)
    if len(scan.values) != 1:
        rule = f"A label map is one volume, not {len(scan.values)}."
        raise InputError(rule, file=path, mend="Give each class a number in one volume.")
    corners = Grid(grid.shape, np.linalg.inv(grid.affine).astype(float)).world(scan.grid.corners())
    if (corners < -1.5).any() or (corners > np.array(grid.shape) + 0.5).any():
        rule = "By their headers, the label map reaches outside its image."
        mend = "Check that they belong together, and that the map has its image's geometry."
        raise InputError(rule, file=path, mend=mend)
    values = scan.values[0]
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return resample(values, scan.grid, grid, nearest=True, fill=0)
