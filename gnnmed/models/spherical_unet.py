"""Spherical U-Net (Zhao et al. 2019), on the hierarchy of a subdivided icosahedron.

A convolution weighs a vertex and each of the six around it apart, in their order round the ring.
Pooling averages a ring onto the next coarser level, and unpooling interpolates along its edges.
"""

from functools import cache

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from torch import Tensor, nn

from gnnmed.anatomy.icosphere import icosphere, icosphere_size, rising
from gnnmed.anatomy.meshes import neighbour_mean
from gnnmed.graphs.base import Layout
from gnnmed.layers.sparse import Operator
from gnnmed.models.base import Model, architectures
from gnnmed.models.sparse import SparseArchitecture, SparseModel
from gnnmed.pyg import Data

_RING = 7


@architectures.register
class SphericalUNet(SparseArchitecture):
    """Spherical U-Net (Zhao et al. 2019): parcels a cortex that is resampled to a common sphere."""

    kind: str = "spherical_unet"
    hidden: int = Field(16, ge=1, le=512)
    levels: int = Field(3, ge=1, le=7)
    """How often to pool, if the sphere has that many levels."""

    def check(self, layout: Layout) -> None:
        if not layout.sphere:
            raise ValueError(f'model.kind = "{self.kind}" needs surfaces with graph.icosphere set.')

    def build(self, layout: Layout, outputs: int) -> Model:
        return SphericalUNetModel(self, layout, outputs)


def rings(level: int) -> np.ndarray:
    """[vertices, 7]: each vertex, then its neighbours anticlockwise from the west.

    The twelve vertices that have five neighbours end with themselves again.
    """
    mesh = icosphere(level)
    centre, other = mesh.edges()
    up = mesh.vertices[centre]
    east = np.cross([1e-3, 2e-3, 1], up)
    step = mesh.vertices[other] - up
    angle = np.arctan2((step * np.cross(up, east)).sum(1), (step * east).sum(1))
    ring = np.arange(len(mesh.vertices))[:, None].repeat(_RING, axis=1)
    place = np.arange(len(centre)) - np.searchsorted(centre, centre)
    ring[centre, 1 + place] = other[np.lexsort((angle, centre))]
    return ring


def _picks(columns: np.ndarray, width: int) -> sparse.csr_array:
    """The matrix whose rows are the means of the [rows, k] `columns`."""
    rows, each = columns.shape
    weights = np.full(columns.size, 1 / each)
    return sparse.csr_array((weights, columns.ravel(), np.arange(rows + 1) * each), (rows, width))


@cache
def _operators(level: int, device: torch.device) -> tuple[Operator, Operator, Operator]:
    """A level's rings, the way down from it, and the way back up to it."""
    count, fewer = icosphere_size(level), icosphere_size(level - 1) if level else 1
    gather = down = up = Operator.of(_picks(rings(level).reshape(-1, 1), count), device)
    if level:
        down = Operator.of(neighbour_mean(icosphere(level).edges(), count)[:fewer], device)
        parents = np.hstack([np.tile(np.arange(fewer), (2, 1)), rising(icosphere(level - 1))])
        up = Operator.of(_picks(parents.T, fewer), device)
    return gather, down, up


class SphericalUNetModel(SparseModel):
    divisible = False

    def __init__(self, options: SphericalUNet, layout: Layout, outputs: int) -> None:
        width = options.hidden
        super().__init__(layout, width, outputs)
        assert layout.sphere
        self.edges, self.finest = options.edges, layout.sphere
        levels = min(options.levels, layout.sphere)
        self.embed = nn.Linear(layout.features, width)
        self.down = nn.ModuleList(nn.Linear(_RING * width, width) for _ in range(levels + 1))
        self.up = nn.ModuleList(nn.Linear(_RING * width, width) for _ in range(levels))

    def prepare(self, graphs: Data) -> Data:
        del graphs.edge_index
        return graphs

    def states(self, graphs: Data) -> Tensor:
        cases = self.embed(graphs.x).relu().split(icosphere_size(self.finest))
        return torch.cat([self._descend(x, 0) for x in cases])

    def _descend(self, x: Tensor, depth: int) -> Tensor:
        gather, down, up = _operators(self.finest - depth, x.device)

        def convolve(layer: nn.Module, x: Tensor) -> Tensor:
            ring = (gather @ x).view(len(x), -1) if self.edges else x.repeat(1, _RING)
            return x + layer(ring).relu()

        x = convolve(self.down[depth], x)
        if depth == len(self.up):
            return x
        if self.edges:
            coarse = up @ self._descend(down @ x, depth + 1)
        else:
            coarse = self._descend(x, depth + 1)
        return convolve(self.up[depth], (x + coarse) / 2)
