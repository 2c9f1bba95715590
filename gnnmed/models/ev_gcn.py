"""A population model whose edges are learnt from the phenotypes."""

import torch
from pydantic import Field
from torch import nn
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.layers.population import Pair
from gnnmed.layers.weights import linear, seeded_by
from gnnmed.models.base import Model, architectures
from gnnmed.models.population import Population, PopulationModel
from gnnmed.pyg import Data


@architectures.register
class EVGCN(Population):
    """EV-GCN (Huang and Chung 2020): learnt edges between patients, dropped to give uncertainty.

    The paper's encoder of phenotypes has batch normalisation. The cosine makes it needless here.
    """

    kind: str = "ev_gcn"
    layers: int = Field(2, ge=0, le=8)
    edge_dropout: float = Field(0.2, ge=0, lt=1)

    def build(self, layout: Layout, outputs: int) -> Model:
        return VariationalModel(self, layout, outputs)


class VariationalModel(PopulationModel):
    def __init__(self, options: EVGCN, layout: Layout, outputs: int) -> None:
        super().__init__(options, layout, outputs)
        self.lift = linear(sum(self.phenotypes.levels), 2 * options.hidden)
        self.embed = linear(2 * options.hidden, options.hidden, bias=False)
        self.dropout = nn.Dropout(options.edge_dropout)

    def affinity(self, phenotypes: Pair) -> Pair:
        """((1 + cos(f(pᵢ), f(pⱼ))) / 2)⁴. The power lets an edge all but vanish."""
        lifted = phenotypes.map(self.phenotypes.coded).through(self.lift).map(torch.tanh)
        codes = lifted.through(self.embed).map(lambda rows: functional.normalize(rows, eps=1e-3))
        return codes.map(lambda rows: ((1 + rows @ codes.bank.T) / 2) ** 4)

    def edges(self, graphs: Data) -> Pair:
        edges = super().edges(graphs)
        if not self.training:
            return Pair(self.dropout(edges.cases), edges.bank)
        nodes, random = len(edges.bank), seeded_by([self.correct.weight])
        draws = torch.rand(nodes + 1, nodes, generator=random, device="cpu").to(edges.bank)
        kept = draws >= self.dropout.p
        return Pair(edges.cases * kept[0], edges.bank * kept[1:])
