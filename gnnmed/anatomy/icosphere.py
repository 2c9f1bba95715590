"""Subdivided icosahedra: the common sphere that surfaces are resampled to."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull

from gnnmed.anatomy.meshes import Mesh, unit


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
