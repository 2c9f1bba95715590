"""ChebNet (Defferrard et al. 2016): X ← ReLU(Σₖ Tₖ(L̃)·X·Wₖ), with L̃ = −D^-½ A D^-½."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch_geometric.data import Data

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import normalised
from gnnmed.layers.readout import RegionReadout
from gnnmed.models.base import Architecture, Model, architectures


def chebyshev_terms(x: Tensor, laplacian: Tensor, count: int) -> Tensor:
    """[cases, nodes, width] → [cases, nodes, count × width]"""
    terms = [x, laplacian @ x][:count]
    while len(terms) < count:
        terms.append(2 * laplacian @ terms[-1] - terms[-2])
    return torch.cat(terms, dim=-1)


@architectures.register
class ChebNet(Architecture):
    kind: str = "chebnet"
    hidden: int = Field(16, ge=1, le=4096)
    layers: int = Field(2, ge=1, le=16)
    terms: int = Field(3, ge=1, le=16)

    def build(self, layout: Layout, outputs: int) -> Model:
        return ChebNetModel(self, layout, outputs)


class ChebNetModel(Model):
    def __init__(self, options: ChebNet, layout: Layout, outputs: int) -> None:
        super().__init__()
        self.terms = options.terms
        widths = [layout.features] + [options.hidden] * (options.layers - 1)
        self.layers = nn.ModuleList(nn.Linear(self.terms * w, options.hidden) for w in widths)
        self.readout = RegionReadout(layout.shape[0], options.hidden, outputs)

    def prepare(self, graphs: Data) -> Data:
        graphs.adj = -normalised(graphs.adj)
        graphs.x = chebyshev_terms(graphs.x, graphs.adj, self.terms)
        return graphs

    def forward(self, graphs: Data) -> Tensor:
        x = graphs.x
        for depth, layer in enumerate(self.layers):
            x = layer(chebyshev_terms(x, graphs.adj, self.terms) if depth else x).relu()
        return self.readout(x)
