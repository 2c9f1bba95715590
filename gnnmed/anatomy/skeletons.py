"""The centre lines of vessels and airways, as points or as branches."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from gnnmed.anatomy.cells import both_ways
from gnnmed.anatomy.meshes import adjacency
from gnnmed.extras import require


class Skeleton(NamedTuple):
    points: NDArray[np.int64]
    """[points, axes], as indices."""
    radii: NDArray[np.float64]
    """In voxels."""
    edges: NDArray[np.int64]
    """[2, edges], both ways, between points that touch."""

    @property
    def degrees(self) -> NDArray[np.int64]:
        return np.bincount(self.edges[0], minlength=len(self.points))

    def branches(self) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Each point's branch, and the edges between branches that meet.

        A branch runs between forks or ends. A fork's own points go to its thickest branch.
        """
        count, fork = len(self.points), self.degrees > 2
        alike = self.edges[:, fork[self.edges[0]] == fork[self.edges[1]]]
        pieces, piece_of = csgraph.connected_components(adjacency(alike, count), directed=False)
        thickness = np.bincount(piece_of, self.radii) / np.bincount(piece_of)
        hubs, arms = piece_of[self.edges[:, fork[self.edges[0]] & ~fork[self.edges[1]]]]
        owner = np.arange(pieces)
        for at in np.argsort(thickness[arms], kind="stable"):
            owner[hubs[at]] = arms[at]
        kept, branch_of = np.unique(owner, return_inverse=True)
        meets = adjacency(np.stack([branch_of[arms], hubs]), pieces)
        return branch_of[piece_of], both_ways(np.stack((meets @ meets.T).nonzero()), len(kept))

    def depths(self) -> NDArray[np.float64]:
        """Each point's distance along the skeleton from the thickest point of its own tree."""
        lengths = np.linalg.norm(np.subtract(*self.points[self.edges]), axis=1)
        graph = adjacency(self.edges, len(self.points), lengths)
        order = np.argsort(-self.radii, kind="stable")
        _, first = np.unique(self.trees()[order], return_index=True)
        return csgraph.dijkstra(graph, indices=order[first], min_only=True)

    def trees(self) -> NDArray[Any]:
        """Each point's connected piece."""
        return csgraph.connected_components(adjacency(self.edges, len(self.points)))[1]


def skeleton_of(mask: NDArray[np.bool_]) -> Skeleton:
    """For a mask with square voxels that is not empty."""
    padded = np.pad(mask, 1)
    thin = require("skimage.morphology", "imaging").skeletonize(padded)
    # Thinning can erase a blob altogether. Each then keeps one point.
    blobs, count = ndimage.label(padded, np.ones((3,) * mask.ndim))
    boxes = ndimage.find_objects(blobs)
    for lost in np.setdiff1d(np.arange(1, count + 1), blobs[thin]):
        voxels = np.argwhere(blobs[boxes[lost - 1]] == lost)
        thin[boxes[lost - 1]][tuple(voxels[len(voxels) // 2])] = True
    points = np.argwhere(thin)
    rim = np.argwhere(ndimage.binary_dilation(padded) & ~padded)
    pairs = KDTree(points).query_pairs(1, p=np.inf, output_type="ndarray").T
    edges = _without_shortcuts(points, both_ways(pairs, len(points)))
    return Skeleton(points - 1, KDTree(rim).query(points)[0], edges)


def _without_shortcuts(points: NDArray[Any], edges: NDArray[np.int64]) -> NDArray[np.int64]:
    """Drop a diagonal that two shorter steps also span, or every bend would look like a fork."""
    steps = np.abs(np.subtract(*points[edges])).sum(1)
    kept = np.ones(len(steps), bool)
    for length in (2, 3):
        shorter = adjacency(edges[:, steps < length], len(points))
        if (diagonal := steps == length).any():
            kept[diagonal] = (shorter @ shorter)[tuple(edges[:, diagonal])] == 0
    return edges[:, kept]
