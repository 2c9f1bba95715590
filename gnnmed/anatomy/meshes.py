"""Triangle meshes: their edges and their shape."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.spatial import KDTree

from gnnmed.anatomy.cells import both_ways
from gnnmed.anatomy.scans import Grid
from gnnmed.extras import require

LEAST_VERTICES = 12


class Mesh(NamedTuple):
    vertices: NDArray[np.float64]
    """[vertices, 3], in millimetres."""
    faces: NDArray[Any]

    def edges(self) -> NDArray[np.int64]:
        pairs = np.stack([self.faces.ravel(), np.roll(self.faces, 1, axis=1).ravel()])
        return both_ways(pairs, len(self.vertices))

    def _face_normals(self) -> NDArray[np.float64]:
        """Each as long as its face is large."""
        first, second, third = self.vertices[self.faces.T]
        return np.cross(second - first, third - first) / 2

    def _to_vertices(self, values: NDArray[Any]) -> NDArray[np.float64]:
        return np.bincount(self.faces.ravel(), values.repeat(3), len(self.vertices)) / 3

    def areas(self) -> NDArray[np.float64]:
        return self._to_vertices(np.linalg.norm(self._face_normals(), axis=1))

    def centred(self) -> NDArray[np.float64]:
        """The vertices about their centre of area, at a mean square distance of three."""
        offsets = self.vertices - np.average(self.vertices, axis=0, weights=self.areas())
        return offsets / np.sqrt(np.average(offsets**2, axis=0, weights=self.areas()).mean())

    def normals(self) -> NDArray[np.float64]:
        """Unit vectors that point outwards, whichever way the faces are wound."""
        normals = np.stack([self._to_vertices(axis) for axis in self._face_normals().T], axis=1)
        return unit(normals) * (np.sign((normals * self.centred()).sum()) or 1)


def unit(vectors: NDArray[Any]) -> NDArray[np.float64]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def adjacency(edges: NDArray[Any], nodes: int, weights: Any = None) -> sparse.csr_array:
    weights = np.ones(edges.shape[1]) if weights is None else weights
    return sparse.csr_array((weights, tuple(edges.astype(np.int32))), (nodes, nodes))


def neighbour_mean(edges: NDArray[Any], nodes: int) -> sparse.csr_array:
    """The matrix that averages over a node and its neighbours."""
    looped = adjacency(edges, nodes) + sparse.eye_array(nodes)
    return sparse.diags_array(1 / looped.sum(1)) @ looped


def mesh_of_mask(mask: NDArray[np.bool_], grid: Grid) -> Mesh:
    """The smoothed boundary of a mask, by marching cubes."""
    (box,) = ndimage.find_objects(mask.astype(np.uint8))
    inside = np.pad(mask[box], 2).astype(np.float32)
    # Half of the field is the mask itself, so that smoothing loses no thin part.
    field = 0.55 * inside + 0.45 * ndimage.gaussian_filter(inside, 1)
    vertices, faces, *_ = require("skimage.measure", "imaging").marching_cubes(field, 0.5)
    return Mesh(grid.world(vertices + [part.start - 2 for part in box]), faces)


def closest(
    source: NDArray[Any], target: NDArray[Any]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """For each target point, the three closest source points and weights that blend them."""
    distances, indices = KDTree(source).query(target, 3)
    weights = 1 / (distances + 1e-9) ** 2
    return indices, weights / weights.sum(1, keepdims=True)
