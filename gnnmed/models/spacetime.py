"""Models that take turns at convolving along time and over the graph.

Each block halves the steps. Where the papers have batch normalisation, a case is normalised over
its own nodes, steps and channels. The mean over time of each node's states is read out.
"""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import gcn_operator, normalised, random_walk
from gnnmed.layers.convolutions import GCNConv, SAGEConv, layer_norm
from gnnmed.layers.edges import compressed
from gnnmed.layers.readout import RegionReadout
from gnnmed.layers.temporal import GatedTimeConv, TimeConv, strided
from gnnmed.layers.weights import Weights, linear
from gnnmed.models.base import Model, architectures
from gnnmed.models.stacked import Temporal
from gnnmed.pyg import Data


class Block(nn.Module):
    """[cases, nodes, steps, inputs] → [cases, nodes, steps / 2, width]"""

    def __init__(self, inputs: int, width: int, kernel: int, nodes: int) -> None:
        super().__init__()

    def operator(self, adj: Tensor, cases: int) -> Any:
        return compressed(gcn_operator(adj), cases)

    def gather(self, x: Tensor) -> Tensor:
        """What `forward` takes: the part of the block's work that has no weights."""
        return x


class SpaceTime(Temporal):
    block: ClassVar[type[Block]]

    layers: int = Field(2, ge=1, le=12)
    kernel: int = Field(3, ge=1, le=64)
    """Steps that a convolution in time takes in."""

    def build(self, layout: Layout, outputs: int) -> Model:
        return SpaceTimeModel(self, layout, outputs)


class SpaceTimeModel(Model):
    def __init__(self, options: SpaceTime, layout: Layout, outputs: int) -> None:
        super().__init__()
        nodes, width = layout.shape[0], options.hidden
        widths = [layout.features] + [width] * (options.layers - 1)
        self.blocks: Any = nn.ModuleList(
            options.block(inputs, width, options.kernel, nodes) for inputs in widths
        )
        self.dropout = nn.Dropout(options.dropout)
        self.readout = RegionReadout(nodes, width, outputs)

    def prepare(self, graphs: Data) -> Data:
        graphs.adj = self.blocks[0].operator(graphs.adj, len(graphs.x))
        graphs.x = self.blocks[0].gather(graphs.x)
        return graphs

    def forward(self, graphs: Data) -> Tensor:
        x = graphs.x
        for depth, block in enumerate(self.blocks):
            x = self.dropout(block(block.gather(x) if depth else x, graphs.adj))
        return self.readout(x.sum(2) / x.shape[2])


class Sandwich(Block):
    def __init__(self, inputs: int, width: int, kernel: int, nodes: int) -> None:
        super().__init__(inputs, width, kernel, nodes)
        self.before = GatedTimeConv(inputs, width, kernel, stride=2)
        self.space, self.after = GCNConv(width, width), GatedTimeConv(width, width, kernel)

    def gather(self, x: Tensor) -> Tensor:
        return self.before.gather(x, None)

    def forward(self, x: Tensor, operator: Tensor) -> Tensor:
        x = self.space(self.before(x, gathered=True), operator).relu()
        return layer_norm(self.after(x), 3)


@architectures.register
class STGCN(SpaceTime):
    """STGCN (Yu et al. 2018): a graph convolution between two gated convolutions in time."""

    block = Sandwich

    kind: str = "stgcn"


class Importance(Block):
    """Neighbourhoods are partitioned by distance: a joint itself, and those next to it."""

    def __init__(self, inputs: int, width: int, kernel: int, nodes: int) -> None:
        super().__init__(inputs, width, kernel, nodes)
        self.importance = Weights(torch.ones(nodes, nodes))
        self.space, self.time = SAGEConv(inputs, width), TimeConv(width, width, kernel, stride=2)
        self.skip = linear(inputs, width, bias=False)

    def operator(self, adj: Tensor, cases: int) -> Any:
        return normalised(adj)

    def forward(self, x: Tensor, operator: Tensor) -> Tensor:
        mixed = layer_norm(self.space(x, operator * self.importance(x)), 3).relu()
        return (layer_norm(self.time(mixed), 3) + self.skip(strided(x, 2))).relu()


@architectures.register
class SkeletonGCN(SpaceTime):
    """ST-GCN (Yan et al. 2018): residual blocks with a trained importance per edge, for motion."""

    block = Importance

    kind: str = "st_gcn"
    kernel: int = Field(5, ge=1, le=64)


class SharedFilters(Block):
    """The paper's rule B, with the mean over neighbours, and then max pooling in time."""

    def __init__(self, inputs: int, width: int, kernel: int, nodes: int) -> None:
        super().__init__(inputs, width, kernel, nodes)
        self.time, self.space = TimeConv(inputs, width, kernel), SAGEConv(width, width)

    def operator(self, adj: Tensor, cases: int) -> Any:
        return compressed(random_walk(adj), cases)

    def gather(self, x: Tensor) -> Tensor:
        return self.time.gather(x, None)

    def forward(self, x: Tensor, operator: Tensor) -> Tensor:
        both = self.space.gather(self.time(x, gathered=True), operator)
        x = layer_norm(self.space(layer_norm(both, 3).relu(), operator, gathered=True), 3).relu()
        return functional.max_pool2d(x, (2, 1), ceil_mode=True)


@architectures.register
class TGCN(SpaceTime):
    """TGCN (Covert et al. 2019): the same filters in time at every electrode, for seizures."""

    block = SharedFilters

    kind: str = "tgcn"
