"""Triangle meshes: their edges, shape and spectrum, and the icosahedral hierarchy."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh
from scipy.spatial import ConvexHull, KDTree

from gnnmed.anatomy.cells import both_ways
from gnnmed.anatomy.scans import Grid
from gnnmed.extras import require

LEAST_VERTICES = 12
_SPECTRAL_NODES = 3000
"""The slowest modes of a larger mesh are found on about this many patches of it."""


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


def spectral_coordinates(mesh: Mesh) -> NDArray[np.float64]:
    """[vertices, 3]: the three slowest modes of the mesh's Laplacian (Lombaert et al. 2015).

    Eigenvectors come in any sign, and in any mixture where their eigenvalues are close. Turning
    them to best match the world's axes fixes both, with no template and no other patient.
    Islands, each of which would take up a mode, borrow from the closest vertex of the main piece.
    """
    count = len(mesh.vertices)
    _, piece_of = csgraph.connected_components(adjacency(mesh.edges(), count), directed=False)
    main = piece_of == np.bincount(piece_of, mesh.areas()).argmax()
    if main.sum() < LEAST_VERTICES:
        return mesh.centred()
    modes = np.zeros((count, 3))
    faces = (main.cumsum() - 1)[mesh.faces[main[mesh.faces[:, 0]]]]
    modes[main] = _slowest_modes(Mesh(mesh.vertices[main], faces))
    if not main.all():
        modes[~main] = modes[main][KDTree(mesh.vertices[main]).query(mesh.vertices[~main])[1]]
    return modes


def _slowest_modes(mesh: Mesh) -> NDArray[np.float64]:
    count, edges = len(mesh.vertices), mesh.edges()
    lengths = np.linalg.norm(np.subtract(*mesh.vertices[edges]), axis=1) + 1e-9
    patch_of = np.arange(count)
    if count > _SPECTRAL_NODES:
        side = np.sqrt(mesh.areas().sum() / _SPECTRAL_NODES)
        boxes = ((mesh.vertices - mesh.vertices.min(0)) // side).astype(np.int64)
        # The two banks of a fold may share a box, but are joined only along the surface.
        within = edges[:, (boxes[edges[0]] == boxes[edges[1]]).all(1)]
        patch_of = csgraph.connected_components(adjacency(within, count), directed=False)[1]
    mass = np.bincount(patch_of, mesh.areas() + 1e-9)
    ties = adjacency(patch_of[edges], len(mass), lengths.mean() / lengths.clip(lengths.mean() / 3))
    ties.setdiag(0)
    laplacian = (sparse.diags_array(ties.sum(1)) - ties).tocsc()
    start = np.random.default_rng(0).normal(size=len(mass))
    weights = sparse.diags_array(mass / mass.mean())
    values, vectors = eigsh(laplacian, 4, weights, sigma=-1e-4, v0=start, tol=1e-6)
    modes = vectors[:, values.argsort()[1:]][patch_of] * np.sqrt(len(mass))
    smooth = neighbour_mean(edges, count)
    for _ in range(count // len(mass)):
        modes = smooth @ modes
    left, _, right = np.linalg.svd(modes.T @ (mesh.centred() * mesh.areas()[:, None]))
    return modes @ left @ right


def mesh_of_mask(mask: NDArray[np.bool_], grid: Grid) -> Mesh:
    """The smoothed boundary of a mask, by marching cubes."""
    (box,) = ndimage.find_objects(mask.astype(np.uint8))
    inside = np.pad(mask[box], 2).astype(np.float32)
    # Half of the field is the mask itself, so that smoothing loses no thin part.
    field = 0.55 * inside + 0.45 * ndimage.gaussian_filter(inside, 1)
    vertices, faces, *_ = require("skimage.measure", "imaging").marching_cubes(field, 0.5)
    return Mesh(grid.world(vertices + [part.start - 2 for part in box]), faces)


def icosphere_size(level: int) -> int:
    return 10 * 4**level + 2


@cache
def icosphere(level: int) -> Mesh:
    """A subdivided icosahedron on the unit sphere.

    Each level's vertices are the previous level's, followed by the midpoints of its `rising` edges.
    """
    if level:
        coarse = icosphere(level - 1)
        count, ends = len(coarse.vertices), rising(coarse)
        corners = np.sort([coarse.faces, np.roll(coarse.faces, -1, axis=1)], axis=0)
        middles = count + np.searchsorted(
            ends[0] * count + ends[1], corners[0].astype(np.int64) * count + corners[1]
        )
        tips = np.stack([coarse.faces, middles, np.roll(middles, 1, axis=1)], axis=2)
        vertices = np.concatenate([coarse.vertices, unit(coarse.vertices[ends].mean(0))])
        return Mesh(vertices, np.concatenate([tips.reshape(-1, 3), middles]))
    turn = np.arange(10) * np.pi / 5
    ring = np.stack([2 * np.cos(turn), 2 * np.sin(turn), (-1.0) ** np.arange(10)], axis=1)
    vertices = unit(np.concatenate([[[0, 0, 1], [0, 0, -1]], ring]))
    faces = ConvexHull(vertices).simplices
    inward = np.linalg.det(vertices[faces]) < 0
    return Mesh(vertices, np.where(inward[:, None], faces[:, ::-1], faces))


def rising(mesh: Mesh) -> NDArray[np.int64]:
    """[2, edges]: each edge once, from its lower vertex to its higher, in order."""
    edges = mesh.edges()
    return edges[:, edges[0] < edges[1]]


def closest(
    source: NDArray[Any], target: NDArray[Any]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """For each target point, the three closest source points and weights that blend them."""
    distances, indices = KDTree(source).query(target, 3)
    weights = 1 / (distances + 1e-9) ** 2
    return indices, weights / weights.sum(1, keepdims=True)
