"""Graph attention network (Veličković et al. 2018)."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import identity_like
from gnnmed.layers.attention import GraphAttention
from gnnmed.layers.readout import RegionReadout
from gnnmed.models.base import Architecture, Model, architectures


@architectures.register
class GAT(Architecture):
    kind: str = "gat"
    hidden: int = Field(8, ge=1, le=1024)
    """Channels of each head."""
    heads: int = Field(2, ge=1, le=32)
    layers: int = Field(2, ge=1, le=16)

    def build(self, layout: Layout, outputs: int) -> Model:
        return GATModel(self, layout, outputs)


class GATModel(Model):
    def __init__(self, options: GAT, layout: Layout, outputs: int) -> None:
        super().__init__()
        width = options.hidden * options.heads
        widths = [layout.features] + [width] * (options.layers - 1)
        self.layers = nn.ModuleList(
            GraphAttention(w, options.hidden, options.heads) for w in widths
        )
        self.readout = RegionReadout(layout.shape[0], width, outputs)

    def prepare(self, graphs: Data) -> Data:
        graphs.adj = torch.where(graphs.adj + identity_like(graphs.adj) != 0, 0, -torch.inf)
        return graphs

    def forward(self, graphs: Data) -> Tensor:
        x = graphs.x
        for layer in self.layers:
            x = functional.elu(layer(x, graphs.adj))
        return self.readout(x)
