"""A U-Net (Ronneberger et al. 2015) whose coarsest level is a graph.

There each cell is joined to the cells most like it, wherever they are, as in Vision GNN (Han et al.
2022): xᵢ ← xᵢ + ReLU(W·[xᵢ ‖ maxⱼ (xⱼ − xᵢ)]). Distant parts of one structure inform each other.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.layers.grids import as_images, as_nodes, convolution
from gnnmed.models.base import Model, architectures
from gnnmed.models.sparse import SparseArchitecture, SparseModel
from gnnmed.pyg import Data

_MOST_CANDIDATES = 1024
"""A larger bottleneck looks for neighbours among an even sample of its cells."""


@architectures.register
class UNet(SparseArchitecture):
    """U-Net with a graph bottleneck (Han et al. 2022): segments images and volumes on a grid."""

    kind: str = "unet"
    hidden: int = Field(12, ge=1, le=512)
    levels: int = Field(2, ge=1, le=6)
    """How often the grid is halved."""
    neighbours: int = Field(8, ge=1, le=64)

    def check(self, layout: Layout) -> None:
        if not layout.grid:
            raise ValueError(f'model.kind = "{self.kind}" needs graph.nodes = "grid".')

    def build(self, layout: Layout, outputs: int) -> Model:
        return UNetModel(self, layout, outputs)


class UNetModel(SparseModel):
    divisible = False

    def __init__(self, options: UNet, layout: Layout, outputs: int) -> None:
        width, axes, levels = options.hidden, layout.grid, range(options.levels)
        super().__init__(layout, width, outputs)
        assert axes
        self.neighbours = options.neighbours if options.edges else 0
        self.embed = nn.Linear(layout.features, width)
        self.down = nn.ModuleList(convolution(axes, width, width, stride=2) for _ in levels)
        self.up = nn.ModuleList(convolution(axes, width, width) for _ in levels)
        self.relate = nn.Linear(2 * width, width)

    def prepare(self, graphs: Data) -> Data:
        del graphs.edge_index
        return graphs

    def states(self, graphs: Data) -> Tensor:
        images = as_images(self.embed(graphs.x).relu(), graphs)
        return torch.cat([as_nodes(self._descend(image, 0)) for image in images])

    def _descend(self, image: Tensor, depth: int) -> Tensor:
        if depth == len(self.down):
            return self._bottleneck(as_nodes(image)).T.reshape(image.shape)
        coarse = self._descend(self.down[depth](image), depth + 1)
        return image + self.up[depth](image + functional.interpolate(coarse, image.shape[2:])) / 2

    def _bottleneck(self, x: Tensor) -> Tensor:
        relative = torch.zeros_like(x)
        if self.neighbours:
            others = x[:: 1 + len(x) // _MOST_CANDIDATES]
            likeness = x.detach() @ functional.normalize(others.detach()).T
            alike = likeness.topk(min(self.neighbours, len(others))).indices
            relative = functional.embedding(alike, others).amax(1) - x
        return x + self.relate(torch.cat([x, relative], dim=1)).relu()
