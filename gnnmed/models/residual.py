"""The default for anatomy: H ← H + ReLU(H·U + Pᵏ·H·V), with k = 1, 2, 4, … layer after layer.

P is the mean over a node and its neighbours. Doubling k widens the view cheaply, as dilation does
in a convolutional network, while the residual path keeps each node's own detail.
"""

from typing import Any

from pydantic import Field
from torch import Tensor, nn

from gnnmed.graphs.base import Layout
from gnnmed.layers.rectified import rectified
from gnnmed.models.base import Model, architectures
from gnnmed.models.sparse import SparseArchitecture, SparseModel, with_operator
from gnnmed.pyg import Data

_MOST_HOPS = 4


@architectures.register
class Residual(SparseArchitecture):
    """Residual network of widening neighbourhoods: the default for volumes, images and surfaces."""

    kind: str = "residual"
    hidden: int = Field(32, ge=1, le=1024)
    layers: int = Field(3, ge=1, le=16)

    def build(self, layout: Layout, outputs: int) -> Model:
        return ResidualModel(self, layout, outputs)


class ResidualModel(SparseModel):
    def __init__(self, options: Residual, layout: Layout, outputs: int) -> None:
        width = options.hidden
        super().__init__(layout, width, outputs)
        self.embed = nn.Linear(layout.features, width)
        self.own: Any = nn.ModuleList(nn.Linear(width, width) for _ in range(options.layers))
        self.near: Any = nn.ModuleList(
            nn.Linear(width, width, False) for _ in range(options.layers)
        )

    def prepare(self, graphs: Data) -> Data:
        return with_operator(graphs, loops=True)

    def states(self, graphs: Data) -> Tensor:
        x = rectified(graphs.x, self.embed.weight, self.embed.bias)
        for depth, (own, near) in enumerate(zip(self.own, self.near, strict=True)):
            hops = [graphs.operator] * min(2**depth, _MOST_HOPS)
            x = x + rectified(x, own.weight, own.bias, near.weight, hops)
        return x
