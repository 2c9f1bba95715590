"""Gated dilated convolutions in time, and diffusion over both the given graph and a learnt one."""

import torch
from pydantic import Field
from torch import Tensor, nn

from gnnmed.graphs.base import Layout
from gnnmed.layers.activations import tanh
from gnnmed.layers.adjacency import powers, random_walk
from gnnmed.layers.convolutions import layer_norm
from gnnmed.layers.learned import AdaptiveAdjacency
from gnnmed.layers.readout import RegionReadout
from gnnmed.layers.temporal import TimeConv
from gnnmed.layers.weights import linear
from gnnmed.models.base import Model, architectures
from gnnmed.models.stacked import Temporal
from gnnmed.pyg import Data


@architectures.register
class GraphWaveNet(Temporal):
    """Graph WaveNet (Wu et al. 2019): long memory by dilation, and edges that it finds itself.

    A case is normalised over its own values where the paper has batch normalisation, and the skip
    connections are averaged over time.
    """

    kind: str = "graph_wavenet"
    layers: int = Field(3, ge=2, le=12)
    """Each looks back twice as far as the last."""
    hops: int = Field(1, ge=1, le=8)
    rank: int = Field(8, ge=1, le=256)
    """Of the learnt adjacency."""

    def build(self, layout: Layout, outputs: int) -> Model:
        return GraphWaveNetModel(self, layout, outputs)


class GraphWaveNetModel(Model):
    def __init__(self, options: GraphWaveNet, layout: Layout, outputs: int) -> None:
        super().__init__()
        nodes, width, self.hops = layout.shape[0], options.hidden, options.hops
        self.adjacency, self.edges = AdaptiveAdjacency(nodes, options.rank), options.edges
        self.start, self.dropout = linear(layout.features, width), nn.Dropout(options.dropout)
        self.time = nn.ModuleList(
            TimeConv(width, 2 * width, 2, dilation=2**depth) for depth in range(options.layers)
        )
        self.skips = nn.ModuleList(linear(width, width) for _ in self.time)
        self.space = nn.ModuleList(
            linear((1 + 3 * self.hops) * width, width) for _ in range(options.layers - 1)
        )
        self.readout = RegionReadout(nodes, width, outputs)

    def prepare(self, graphs: Data) -> Data:
        graphs.adj = torch.stack([random_walk(graphs.adj), random_walk(graphs.adj.mT)], dim=1)
        return graphs

    def forward(self, graphs: Data) -> Tensor:
        x, skipped = self.start(graphs.x), []
        ways = [*graphs.adj.unbind(1), self.adjacency(x) * self.edges]
        for depth, (time, skip) in enumerate(zip(self.time, self.skips, strict=True)):
            content, opening = time(x).chunk(2, dim=-1)
            gated = tanh(content) * opening.contiguous().sigmoid()
            skipped.append(skip(gated))
            if depth < len(self.space):
                walks = [term for way in ways for term in powers(way, gated, self.hops)]
                x = layer_norm(
                    x + self.dropout(self.space[depth](torch.cat([gated, *walks], -1))), 3
                )
        return self.readout(sum(skipped[1:], skipped[0]).relu().mean(2))
