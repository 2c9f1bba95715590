"""Models that pool by keeping the nodes with the highest scores."""

import torch
from pydantic import Field
from torch import Tensor, nn

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import gcn_operator, identity_like, normalised
from gnnmed.layers.coarsening import Projection, keep_top, mean_and_max
from gnnmed.layers.convolutions import GCNConv
from gnnmed.layers.readout import Head, RegionReadout
from gnnmed.models.base import Model, architectures
from gnnmed.models.stacked import Deep, OpeningModel
from gnnmed.pyg import Data


class TopK(Deep):
    layers: int = Field(2, ge=1, le=8)
    """How often the graph is pooled."""
    ratio: float = Field(0.5, gt=0, le=1)


@architectures.register
class SAGPool(TopK):
    """SAGPool (Lee et al. 2019): a graph convolution scores the nodes, and the best are kept."""

    kind: str = "sagpool"

    def build(self, layout: Layout, outputs: int) -> Model:
        return SAGPoolModel(self, layout, outputs)


class SAGPoolModel(OpeningModel):
    def __init__(self, options: SAGPool, layout: Layout, outputs: int) -> None:
        width, self.ratio = options.hidden, options.ratio
        super().__init__(options, layout, GCNConv(layout.features, width))
        self.later = nn.ModuleList(GCNConv(width, width) for _ in range(options.layers - 1))
        self.scores = nn.ModuleList(GCNConv(width, 1) for _ in range(options.layers))
        self.head = Head(2 * width, outputs)

    def forward(self, graphs: Data) -> Tensor:
        x, adj, operator, pooled = self.opening(graphs), graphs.adj, graphs.operator, []
        for depth, score in enumerate(self.scores):
            if depth:
                operator = gcn_operator(adj)
                x = self.later[depth - 1](x, operator)
            x = self.dropout(x.relu())
            x, adj, _ = keep_top(x, adj, score(x, operator)[..., 0].tanh(), self.ratio)
            pooled.append(mean_and_max(x))
        return self.head(torch.stack(pooled).sum(0))


@architectures.register
class GraphUNet(TopK):
    """Graph U-Net (Gao and Ji 2019): pools, puts the nodes back, and adds what it had before."""

    kind: str = "graph_unet"

    def build(self, layout: Layout, outputs: int) -> Model:
        return GraphUNetModel(self, layout, outputs)


class DoubleLoopConv(GCNConv):
    """The paper's convolution, in which a node counts twice: Â is made from A + 2I."""

    def operator(self, adj: Tensor, cases: int) -> Tensor:
        return normalised(adj + 2 * identity_like(adj))


class GraphUNetModel(OpeningModel):
    def __init__(self, options: GraphUNet, layout: Layout, outputs: int) -> None:
        width, self.ratio = options.hidden, options.ratio
        super().__init__(options, layout, DoubleLoopConv(layout.features, width))
        self.scores = nn.ModuleList(Projection(width) for _ in range(options.layers))
        self.down = nn.ModuleList(DoubleLoopConv(width, width) for _ in range(options.layers))
        self.up = nn.ModuleList(DoubleLoopConv(width, width) for _ in range(options.layers))
        self.readout = RegionReadout(layout.shape[0], width, outputs)

    def forward(self, graphs: Data) -> Tensor:
        x, adj, operator, passed = self.opening(graphs), graphs.adj, graphs.operator, []
        for score, layer in zip(self.scores, self.down, strict=True):
            before, looped = self.dropout(x.relu()), adj + identity_like(adj)
            two_hops = looped @ looped * (1 - identity_like(adj))
            x, adj, index = keep_top(before, two_hops, score(before).tanh(), self.ratio)
            passed.append((before, operator, index))
            operator = self.first.operator(adj, len(x))
            x = layer(x, operator)
        for layer, (before, operator, index) in zip(self.up, reversed(passed), strict=True):
            x = layer(before.scatter_add(1, index[..., None].expand_as(x), x.relu()), operator)
        return self.readout(x)
