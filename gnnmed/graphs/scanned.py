"""What the builders that read volumes and pictures share."""

import math
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from gnnmed.anatomy.scans import Grid, Scan
from gnnmed.errors import InputError
from gnnmed.graphs.base import Builder
from gnnmed.options import Options
from gnnmed.readers.scans import picture, read_label_map, read_scan, scan_files
from gnnmed.records.record import Record

LABELS = "labels"
"""The name of a record's label file."""
MOST_NODES = 1 << 21
_MOST_WORKING_VOXELS = 1 << 26

Colour = Literal["grey", "red", "green", "blue", "rgb"]


class LabelReading(Options):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    labels: dict[str, str] = {}
    """The study's class for each value or name in a label file. "*" stands for all the others."""


class PictureReading(LabelReading):
    pixel_size: float | None = Field(None, gt=0)
    """In millimetres. Without it, a pixel is as large as its DICOM header says, or else 1."""


class Anatomical(Builder):
    """Each image is normalised by itself, so no budget need go on the cohort's moments."""

    Reading: ClassVar[type[Options]] = LabelReading
    default_model: ClassVar[str | None] = "residual"

    scaling: Literal["centre", "standardise", "none"] = "none"

    def sources(self, record: Record) -> list[Path]:
        return [file for path in record.files.values() for file in scan_files(path)]


def file_name(record: Record, name: str, *, sole: bool = False) -> str:
    """A key of `record.files`. A study's `sole` input may be the cohort's one unnamed pattern."""
    if name in record.files:
        return name
    if sole and "main" in record.files:
        return "main"
    rule = f'The study reads a file called "{name}", but the cohort names {sorted(record.files)}.'
    raise InputError(rule, mend=f'Add {name} = "..." under [files] in the cohort file.')


def read_image(record: Record, name: str, axes: int, colour: Colour = "grey") -> Scan:
    """An image in float32: one channel, or three for `rgb`. Gaps take the lowest value."""
    path, archived = record.files[name], name in record.items
    values, affine = picture(record.item(name), path) if archived else read_scan(path, axes)
    if values.ndim != axes + 1:
        raise InputError("An archive holds pictures, not volumes.", file=path, mend="Use NIfTI.")
    if axes == 2 and (size := getattr(record.reading, "pixel_size", None)):
        affine = np.diag([size, size, 1.0])
    if axes == 3 and len(values) != 1:
        rule = f"The file holds {len(values)} volumes, not one."
        raise InputError(rule, file=path, mend="Save each apart, and list them in graph.channels.")
    values = _in_colour(values.astype(np.float32), colour)
    finite = np.isfinite(values)
    if not finite.all():
        values = np.where(finite, values, values[finite].min() if finite.any() else np.float32(0))
    if values.min() == values.max():
        raise InputError("The image is blank.", file=path, mend="Export it again.")
    return Scan(record.scanner(values) if record.scanner else values, affine)


def read_mask(path: Path, axes: int = 3) -> tuple[NDArray[np.bool_], Grid]:
    """Where a file's values are above zero."""
    scan = read_scan(path, axes)
    mask = (scan.values > 0).max(0)
    if not mask.any():
        raise InputError("The mask is empty.", file=path, mend="Mend it, or exclude the patient.")
    return mask, scan.grid


def _in_colour(values: NDArray[np.float32], colour: Colour) -> NDArray[np.float32]:
    if colour == "rgb":
        return values.repeat(3 // len(values), axis=0)
    if len(values) == 1:
        return values
    if colour == "grey":
        return values.mean(0, keepdims=True)
    return values[["red", "green", "blue"].index(colour)][None]


def working_grid(native: Grid, spacing: float, path: Path) -> Grid:
    grid = native.upright(spacing)
    if math.prod(grid.shape) > _MOST_WORKING_VOXELS:
        rule = f"At this spacing the image is {grid.shape}; the limit is {_MOST_WORKING_VOXELS:,}."
        raise InputError(rule, file=path, mend="Check its voxel size, or raise graph.spacing.")
    return grid


def check_overlap(grid: Grid, first: Grid, path: Path) -> None:
    """Refuse a second image that does not even hold the middle of the first."""
    middle = np.linalg.solve(grid.affine, [*first.corners().mean(0), 1])[:-1]
    if (middle < -0.5).any() or (middle > np.array(grid.shape) - 0.5).any():
        rule = "By their headers, this image is not where the record's first one is."
        raise InputError(rule, file=path, mend="Register them.")


def check_nodes(count: int, path: Path, mend: str) -> None:
    if count > MOST_NODES:
        rule = f"The graph would have {count:,} nodes; the limit is {MOST_NODES:,}."
        raise InputError(rule, file=path, mend=mend)


def grid_labels(record: Record, native: Grid) -> dict[str, Any]:
    """The fields that give a frame its scan's geometry and, if there are any, its labels."""
    fields = {"affine": torch.from_numpy(native.affine), "shape": list(native.shape)}
    if LABELS not in record.files:
        return fields
    truth, names = read_label_map(record.files[LABELS], native)
    return fields | {"truth": torch.from_numpy(truth), "names": names}
