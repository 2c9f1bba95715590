"""Coordinates on a mesh that follow from its own shape."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh
from scipy.spatial import KDTree

from gnnmed.anatomy.meshes import LEAST_VERTICES, Mesh, adjacency, neighbour_mean

_SPECTRAL_NODES = 3000
"""The slowest modes of a larger mesh are found on about this many patches of it."""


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
