"""Surfaces as graphs: a node for each vertex, or for each vertex of a common sphere."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from scipy.spatial import KDTree

from gnnmed.anatomy import meshes
from gnnmed.anatomy.cells import position, position_width
from gnnmed.anatomy.icosphere import icosphere
from gnnmed.anatomy.meshes import LEAST_VERTICES, Mesh
from gnnmed.anatomy.modes import spectral_coordinates
from gnnmed.errors import InputError
from gnnmed.frames.mesh import MeshFrame, on_own_vertices
from gnnmed.graphs.base import Layout, builders
from gnnmed.graphs.scanned import LABELS, Anatomical, check_nodes, file_name, read_mask
from gnnmed.pyg import Data
from gnnmed.readers.scans import is_volume, read_label_map
from gnnmed.readers.surfaces import read_mesh, read_vertex_labels, read_vertex_values
from gnnmed.records.record import Record

_SMOOTHING = (2, 8)
"""Rounds of averaging over neighbours, for each blurred copy of the measures."""


@builders.register
class Surface(Anatomical):
    """A FreeSurfer or GIFTI surface, or the boundary of a mask."""

    kind: str = "surface"
    measures: list[str] = Field([], max_length=64)
    """The names of a record's files of values on vertices, such as thickness."""
    ranges: dict[str, tuple[float, float]] = {}
    """The usual limits of a measure whose level matters. Others are normalised per surface."""
    spectral: bool = True
    icosphere: int | None = Field(None, ge=1, le=7)
    """Resample through the record's `sphere` to an icosahedron subdivided this often."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        for name, (low, high) in self.ranges.items():
            if name not in self.measures or low >= high:
                raise ValueError(f"ranges.{name} must be [lowest, highest] of one of the measures.")
        if LABELS in self.measures:
            raise ValueError(f'"{LABELS}" is the label file, so it cannot be a measure.')
        return self

    def describe(self) -> Layout:
        features = (1 + len(self.measures)) * (1 + len(_SMOOTHING)) + 7
        features += position_width(3) * (self.spectral + bool(self.icosphere))
        return Layout(None, features, frame=MeshFrame, sphere=self.icosphere)

    def build(self, record: Record) -> list[Data]:
        path = record.files[file_name(record, "surface", sole=True)]
        mesh = meshes.mesh_of_mask(*read_mask(path)) if is_volume(path) else read_mesh(path)
        check_nodes(len(mesh.vertices), path, "Decimate the surface.")
        if len(mesh.vertices) < LEAST_VERTICES:
            raise InputError(f"A surface needs {LEAST_VERTICES} vertices or more.", file=path)
        edges, places = mesh.edges(), mesh.vertices
        x, mapping = self._features(record, mesh, edges), on_own_vertices(len(places))
        if self.icosphere:
            own, common = _sphere(record, mesh), icosphere(self.icosphere)
            near, weights = meshes.closest(own, common.vertices)
            nodes_of, blend = meshes.closest(common.vertices, own)
            x = np.hstack([np.einsum("nkf,nk->nf", x[near], weights), position(common.vertices)])
            edges, places = common.edges(), places[near[:, 0]]
            mapping = {
                "vertex_of": torch.from_numpy(near[:, 0]).int(),
                "nodes_of": torch.from_numpy(nodes_of).int(),
                "blend": torch.from_numpy(blend).float(),
            }
        graph = Data(
            x=torch.from_numpy(x).float(),
            edge_index=torch.from_numpy(edges),
            pos=torch.from_numpy(places).float(),
        )
        graph.frame = MeshFrame(
            vertices=torch.from_numpy(mesh.vertices).float(),
            faces=torch.from_numpy(mesh.faces.copy()),
            meshed=is_volume(path),
            **mapping,
            **_labels(record, mesh),
        )
        return [graph]

    def _features(self, record: Record, mesh: Mesh, edges: NDArray[Any]) -> NDArray[np.float64]:
        """Curvature and the measures at three scales, place, normal, size and the spectrum."""
        count, normals = len(mesh.vertices), mesh.normals()
        smooth = meshes.neighbour_mean(edges, count)
        bulge = ((mesh.vertices - smooth @ mesh.vertices) * normals).sum(1)
        measures = [_standard(bulge, None)] + [
            _standard(
                read_vertex_values(record.files[file_name(record, name)], count),
                self.ranges.get(name),
            )
            for name in self.measures
        ]
        columns = [blurred := np.stack(measures, axis=1)]
        for done in range(1, max(_SMOOTHING) + 1):
            blurred = smooth @ blurred
            columns += [blurred] if done in _SMOOTHING else []
        size = np.full((count, 1), np.log(mesh.areas().sum()) / 2 - 4.5)
        columns += [mesh.centred(), normals, size]
        if self.spectral:
            columns.append(position(spectral_coordinates(mesh) / 2))
        return np.hstack(columns)


def _standard(values: NDArray[Any], limits: tuple[float, float] | None) -> NDArray[np.float64]:
    if limits:
        return (4 * (values - limits[0]) / (limits[1] - limits[0]) - 2).clip(-5, 5)
    return ((values - values.mean()) / (values.std() or 1)).clip(-5, 5)


def _sphere(record: Record, mesh: Mesh) -> NDArray[np.float64]:
    path = record.files[file_name(record, "sphere")]
    sphere = read_mesh(path)
    radii = np.linalg.norm(sphere.centred(), axis=1)
    if len(radii) != len(mesh.vertices) or radii.std() > 0.05 * radii.mean():
        rule = f"This is not a sphere with the {len(mesh.vertices):,} vertices of its surface."
        raise InputError(rule, file=path, mend="Name the subject's sphere.reg.")
    return meshes.unit(sphere.centred())


def _labels(record: Record, mesh: Mesh) -> dict[str, Any]:
    if LABELS not in record.files:
        return {}
    path = record.files[LABELS]
    if is_volume(path):
        truth, names = _nearest_labels(path, mesh)
    else:
        truth, names = read_vertex_labels(path, len(mesh.vertices))
    return {"truth": torch.from_numpy(truth), "names": names}


def _nearest_labels(path: Path, mesh: Mesh) -> tuple[NDArray[np.int16], list[str]]:
    """Each vertex takes the label of the closest voxel that has one."""
    mask, grid = read_mask(path)
    codes, names = read_label_map(path, grid)
    distances, nearest = KDTree(grid.world(np.argwhere(mask))).query(mesh.vertices)
    if (gap := np.median(distances)) > 3 * grid.spacing.max():
        rule = f"A typical vertex of the surface lies {gap:.0f} mm from the nearest labelled voxel."
        mend = "Put the surface in the volume's space, with mris_convert --to-scanner say."
        raise InputError(rule, file=path, mend=mend)
    return codes[mask][nearest], names
