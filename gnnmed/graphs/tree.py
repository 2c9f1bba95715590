"""Vessel and airway trees: the skeleton of a mask, whose labels go back to the mask's voxels."""

from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from scipy import ndimage
from scipy.spatial import KDTree

from gnnmed.anatomy.cells import Cells, position, position_width
from gnnmed.anatomy.meshes import neighbour_mean, unit
from gnnmed.anatomy.scans import Grid, normalise, resample
from gnnmed.anatomy.skeletons import Skeleton, skeleton_of
from gnnmed.errors import InputError
from gnnmed.frames.grid import GridFrame, greys
from gnnmed.graphs.base import Layout, builders
from gnnmed.graphs.scanned import (
    Anatomical,
    PictureReading,
    check_nodes,
    check_overlap,
    file_name,
    grid_labels,
    read_image,
    read_mask,
    working_grid,
)
from gnnmed.pyg import Data
from gnnmed.records.record import Record


@builders.register
class Tree(Anatomical):
    """The skeleton of a mask of vessels or airways."""

    Reading = PictureReading

    kind: str = "tree"
    dimensions: Literal[2, 3] = 3
    nodes: Literal["branches", "points"] = "branches"
    """With `branches`, each edge of the tree is a node, and so gets one label."""
    spacing: float = Field(1.0, gt=0, le=1000)
    """Of the grid on which the mask is thinned, in millimetres."""
    channels: list[str] = Field([], max_length=16)
    """The names of a record's images, whose intensity along the tree is a feature."""

    def describe(self) -> Layout:
        axes = self.dimensions
        features = 7 + axes + axes**2 + position_width(axes) + 2 * len(self.channels)
        return Layout(None, features, frame=GridFrame)

    def build(self, record: Record) -> list[Data]:
        path = record.files[file_name(record, "mask", sole=True)]
        mask, native = read_mask(path, self.dimensions)
        if self.dimensions == 2 and (size := record.reading.pixel_size):
            native = Grid(native.shape, np.diag([size, size, 1.0]))
        grid = working_grid(native, self.spacing, path)
        inside = resample(mask.astype(np.float32), native, grid, fill=0) > 0.3
        if not inside.any():
            rule = "Nothing of the mask is left at this spacing."
            raise InputError(rule, file=path, mend="Lower graph.spacing.")
        skeleton = skeleton_of(inside)
        node_of, edges = np.arange(len(skeleton.points)), skeleton.edges
        if self.nodes == "branches":
            node_of, edges = skeleton.branches()
        check_nodes(node_of.max() + 1, path, "Raise graph.spacing.")

        nodes = Cells(node_of)
        columns = [*self._shape(skeleton, grid), *self._intensity(record, skeleton, grid)]
        x = np.stack([*map(nodes.mean, columns), np.log(nodes.sizes * self.spacing) / 2], axis=1)
        places = grid.world(skeleton.points)
        graph = Data(
            x=torch.from_numpy(x).float(),
            edge_index=torch.from_numpy(edges),
            pos=torch.from_numpy(np.stack([*map(nodes.mean, places.T)], axis=1)).float(),
        )
        cell_of = np.full(mask.shape, -1, np.int32)
        cell_of[mask] = node_of[KDTree(places).query(native.world(np.argwhere(mask)))[1]]
        graph.frame = GridFrame(
            nodes=len(x),
            cell_of=torch.from_numpy(cell_of),
            picture=greys(mask.astype(np.float32)),
            working_affine=torch.from_numpy(native.affine),
            **grid_labels(record, native),
        )
        return [graph]

    def _shape(self, skeleton: Skeleton, grid: Grid) -> list[NDArray[Any]]:
        """For each point: thickness, depth in its tree, that tree's size, direction and place."""
        points, depths, trees = skeleton.points, skeleton.depths(), skeleton.trees()
        smooth = neighbour_mean(skeleton.edges, len(points))
        outwards = np.zeros(points.shape)
        one, other = skeleton.edges
        steps = (points[other] - points[one]) * np.sign(depths[other] - depths[one])[:, None]
        np.add.at(outwards, one, steps)
        outwards = unit(smooth @ (smooth @ outwards))
        return [
            np.log(skeleton.radii * self.spacing),
            np.log(skeleton.radii / np.median(skeleton.radii)),
            np.log1p(depths * self.spacing) / 2 - 1,
            np.log(np.bincount(trees)[trees] / len(points)) / 2,
            2.0 * (skeleton.degrees < 2),
            2.0 * (skeleton.degrees > 2),
            *outwards.T,
            *(first * second for first in outwards.T for second in outwards.T),
            *position((2 * points + 1) / grid.shape - 1).T,
        ]

    def _intensity(self, record: Record, skeleton: Skeleton, grid: Grid) -> list[NDArray[Any]]:
        """For each point and channel: the intensity, and its contrast with the surroundings."""
        columns, at = [], tuple(skeleton.points.T)
        for name in self.channels:
            scan = read_image(record, file_name(record, name), self.dimensions)
            check_overlap(scan.grid, grid, record.files[name])
            image = normalise(resample(scan.values[0], scan.grid, grid))
            around = ndimage.uniform_filter(image, round(6 * np.median(skeleton.radii)) | 1)
            columns += [image[at], image[at] - around[at]]
        return columns
