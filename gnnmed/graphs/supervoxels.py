"""Volumes and pictures as graphs of small cells, joined where they touch."""

import math
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator

from gnnmed.anatomy import cells as cutting
from gnnmed.anatomy.scans import Grid, Scan, normalise, resample
from gnnmed.frames.grid import GridFrame, greys
from gnnmed.graphs.base import Layout, builders
from gnnmed.graphs.scanned import (
    LABELS,
    Anatomical,
    Colour,
    PictureReading,
    check_nodes,
    check_overlap,
    file_name,
    grid_labels,
    read_image,
    working_grid,
)
from gnnmed.pyg import Data
from gnnmed.records.record import Record


class _Cut(Anatomical):
    axes: ClassVar[int]

    channels: list[str] = Field(["image"], min_length=1, max_length=16)
    """The names of a record's images, which are aligned in world coordinates."""
    spacing: float = Field(1.0, gt=0, le=1000)
    """Of the working grid, in millimetres."""
    cell: int = Field(4, ge=1, le=64)
    """The side of a typical node, in working voxels."""
    nodes: Literal["slic", "grid"] = "slic"
    compactness: float = Field(0.1, ge=1e-4)
    """The lower, the further a SLIC cell bends to follow the image."""
    scales: list[Annotated[float, Field(gt=0, le=64)]] = Field([1.0, 2.0, 4.0, 8.0], max_length=12)
    """Of the filters, in working voxels."""
    position: bool = True
    """Tell each node where it is in the field of view."""
    window: tuple[float, float] | None = None
    """Fixed limits of intensity, as for CT, in place of each image's own statistics."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.window and self.window[0] >= self.window[1]:
            raise ValueError("A window runs from the lowest intensity to the highest.")
        if LABELS in self.channels:
            raise ValueError(f'"{LABELS}" is the label map, so it cannot be a channel.')
        return self

    @property
    def _colour(self) -> Colour:
        return "grey"

    def describe(self) -> Layout:
        channels = len(self.channels) * (3 if self._colour == "rgb" else 1)
        features = channels * cutting.texture_width(self.axes, len(self.scales))
        features += self.position * cutting.position_width(self.axes)
        grid = self.axes if self.nodes == "grid" else None
        return Layout(None, features, frame=GridFrame, grid=grid)

    def build(self, record: Record) -> list[Data]:
        native, (values, affine) = self._read(record)
        shape = values.shape[1:]
        if self.nodes == "grid":
            cells = cutting.blocks(shape, self.cell)
        else:
            cells = cutting.supervoxels(values, self.cell, self.compactness)
        centres = cells.centres()
        columns = [c for channel in values for c in cutting.texture(channel, cells, self.scales)]
        if self.position:
            columns += list(cutting.position((2 * centres + 1) / shape - 1).T)
        graph = Data(
            x=torch.from_numpy(np.stack(columns, axis=1, dtype=np.float32)),
            edge_index=torch.from_numpy(cutting.both_ways(cells.touching(), len(centres))),
            pos=torch.from_numpy(Grid(shape, affine).world(centres)).float(),
        )
        if self.nodes == "grid":
            graph.grid = torch.tensor([[math.ceil(size / self.cell) for size in shape]])
        graph.frame = GridFrame(
            nodes=len(centres),
            cell_of=torch.from_numpy(cells.cell_of),
            picture=greys(values[0]),
            working_affine=torch.from_numpy(affine),
            blur=0.3 * self.cell if self.cell > 1 else 0.0,
            **grid_labels(record, native),
        )
        return [graph]

    def _read(self, record: Record) -> tuple[Grid, Scan]:
        """The first image's own grid, and all the channels on the working one."""
        channels: list[NDArray[np.float32]] = []
        for name in self.channels:
            name = file_name(record, name, sole=len(self.channels) == 1)
            path, scan = record.files[name], read_image(record, name, self.axes, self._colour)
            if not channels:
                native, grid = scan.grid, working_grid(scan.grid, self.spacing, path)
                nodes = math.prod(grid.shape) // self.cell**self.axes
                check_nodes(nodes, path, "Raise graph.cell or graph.spacing.")
            else:
                check_overlap(scan.grid, native, path)
            channels += [normalise(resample(v, scan.grid, grid), self.window) for v in scan.values]
        return native, Scan(np.stack(channels), grid.affine)


@builders.register
class Volume(_Cut):
    """Supervoxels of a NIfTI volume or a DICOM series."""

    axes = 3

    kind: str = "volume"


@builders.register
class Picture(_Cut):
    """Superpixels of a photograph, a radiograph or one slice."""

    Reading = PictureReading
    axes = 2

    kind: str = "image"
    colour: Colour = "grey"

    @property
    def _colour(self) -> Colour:
        return self.colour
