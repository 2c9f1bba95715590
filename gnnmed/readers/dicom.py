"""DICOM: a folder of slices as a volume, or one file as a picture."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnnmed.anatomy.scans import Scan
from gnnmed.errors import InputError
from gnnmed.extras import require
from gnnmed.readers.damage import damage_reported
from gnnmed.readers.nifti import MOST_VOXELS

_TO_NIFTI = "Convert it to NIfTI, with dcm2niix say."


def series_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file())


def is_dicom(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"


def read_series(folder: Path) -> Scan:
    """Slices are ordered by their position, whatever their names. Other files are passed over."""
    headers = {path: _header(path) for path in series_files(folder) if is_dicom(path)}
    headers = {path: header for path, header in headers.items() if "Rows" in header}
    if len(headers) < 2:
        rule = f"A series needs two DICOM slices or more, and the folder holds {len(headers)}."
        raise InputError(rule, file=folder, mend=f"Is it one file of many frames? {_TO_NIFTI}")
    if len({str(header.get("SeriesInstanceUID")) for header in headers.values()}) > 1:
        mend = "Give each series a folder of its own."
        raise InputError("The folder holds more than one series.", file=folder, mend=mend)
    paths = list(headers)
    places, planes = (np.array(each) for each in zip(*map(_plane, headers.items()), strict=True))
    if not np.allclose(planes, planes[0], atol=1e-3):
        rule = "The slices differ in size, spacing or direction."
        raise InputError(rule, file=folder, mend="Remove the localiser, if there is one.")
    down, across, size = planes[0, :3], planes[0, 3:6], planes[0, 6:]
    if len(paths) * size.prod() > MOST_VOXELS:
        raise InputError(f"The series has more than {MOST_VOXELS:,} voxels.", file=folder)
    order = np.argsort(places @ np.cross(across, down))
    steps = np.diff(places[order], axis=0)
    step = np.median(steps, axis=0)
    wrong = np.linalg.norm(steps - step, axis=1) >= 0.1 * np.linalg.norm(step)
    if wrong.any():
        place = f"after {paths[order[wrong.argmax()]].name}"
        mend = "A slice is missing or repeated; export the series again."
        raise InputError("The slices are not evenly spaced.", file=folder, place=place, mend=mend)
    affine = np.eye(4)
    affine[:3] = np.stack([down, across, steps.mean(0), places[order[0]]], axis=1)
    affine[:2] *= -1  # DICOM's world runs to the left and the back.
    return Scan(np.stack([_pixels(paths[at]) for at in order], axis=-1), affine)


def read_frame(path: Path) -> Scan:
    header = _header(path)
    with _reading(path):
        spacing = header.get("PixelSpacing") or header.get("ImagerPixelSpacing") or (1, 1)
        return Scan(_pixels(path), np.diag([float(spacing[0]), float(spacing[1]), 1.0]))


def _plane(item: tuple[Path, Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A slice's first pixel; and its steps down and across, rows and columns, end to end."""
    path, header = item
    with _reading(path):
        across, down = np.array(header.ImageOrientationPatient, float).reshape(2, 3)
        height, width = map(float, header.PixelSpacing)
        plane = np.array([*down * height, *across * width, header.Rows, header.Columns])
        return np.array(header.ImagePositionPatient, float).reshape(3), plane


def _header(path: Path) -> Any:
    with _reading(path):
        return require("pydicom", "imaging").dcmread(path, stop_before_pixels=True)


def _pixels(path: Path) -> NDArray[np.float32]:
    """[channels, rows, columns], in the modality's own units, with dense tissue bright."""
    pydicom = require("pydicom", "imaging")
    with _reading(path):
        data = pydicom.dcmread(path)
        if int(data.get("NumberOfFrames") or 1) > 1:
            raise InputError("The file holds many frames.", file=path, mend=_TO_NIFTI)
        indexed = data.PhotometricInterpretation == "PALETTE COLOR"
        look_up = pydicom.pixels.apply_color_lut if indexed else pydicom.pixels.apply_modality_lut
        values = look_up(data.pixel_array, data).astype(np.float32)
        if data.PhotometricInterpretation == "MONOCHROME1":
            values = 2 ** int(data.BitsStored) - 1 - values
    return np.moveaxis(np.atleast_3d(values), -1, 0)


def _reading(path: Path) -> AbstractContextManager[None]:
    return damage_reported(path, "The DICOM file cannot be read", "Export it again, uncompressed.")
