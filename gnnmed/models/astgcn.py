"""Attention among steps, then among nodes, which reweighs a Chebyshev convolution."""

import torch
from pydantic import Field
from torch import Tensor, nn

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import identity_like, propagate
from gnnmed.layers.convolutions import ChebConv, layer_norm
from gnnmed.layers.learned import FeatureAdjacency
from gnnmed.layers.readout import RegionReadout
from gnnmed.layers.temporal import AxisAttention, TimeConv
from gnnmed.layers.weights import linear
from gnnmed.models.base import Model, architectures
from gnnmed.models.stacked import Temporal
from gnnmed.pyg import Data

_MOST_STEPS = 512


@architectures.register
class ASTGCN(Temporal):
    """ASTGCN (Guo et al. 2019; Jia et al. 2020): attention in space and time, for sleep staging.

    The middle step, which is the epoch being staged, is read out beside the mean of all steps.
    """

    kind: str = "astgcn"
    terms: int = Field(3, ge=1, le=16)
    kernel: int = Field(3, ge=1, le=64)
    learn_graph: bool = False
    """Make each case's graph from its middle step, as GraphSleepNet does."""

    def check(self, layout: Layout) -> None:
        super().check(layout)
        if layout.shape[1] > _MOST_STEPS:
            raise ValueError(
                f'model.kind = "{self.kind}" relates every two steps, and takes {_MOST_STEPS} at '
                f'most, not {layout.steps}. Use fewer steps, or "stgcn".'
            )

    def build(self, layout: Layout, outputs: int) -> Model:
        return ASTGCNModel(self, layout, outputs)


class ASTGCNModel(Model):
    def __init__(self, options: ASTGCN, layout: Layout, outputs: int) -> None:
        super().__init__()
        (nodes, steps, features), width = layout.shape, options.hidden
        self.graph = FeatureAdjacency(features) if options.learn_graph and options.edges else None
        self.when = AxisAttention(steps, nodes, features)
        self.where = AxisAttention(nodes, steps, features)
        self.space = ChebConv(features, width, terms=options.terms)
        self.time, self.skip = TimeConv(width, width, options.kernel), linear(features, width)
        self.dropout = nn.Dropout(options.dropout)
        self.readout = RegionReadout(nodes, 2 * width, outputs)

    def _polynomials(self, adj: Tensor) -> Tensor:
        """[cases or 1, nodes, terms × nodes]"""
        return self.space.gather(identity_like(adj).expand_as(adj), self.space.operator(adj, 0))

    def prepare(self, graphs: Data) -> Data:
        graphs.adj = self._polynomials(graphs.adj)
        return graphs

    def forward(self, graphs: Data) -> tuple[Tensor, Tensor]:
        x, polynomials, penalty = graphs.x, graphs.adj, graphs.x.new_zeros(len(graphs.x))
        nodes, middle = x.shape[1], x.shape[2] // 2
        if self.graph:
            adj, penalty = self.graph(x[:, :, middle])
            polynomials = self._polynomials(adj)
        # Scaled so that attention which is spread evenly leaves the convolution as it is.
        attention = nodes * self.where(self.when(x.transpose(1, 2))[:, None] @ x)
        terms = [propagate(term * attention, x) for term in polynomials.split(nodes, dim=-1)]
        mixed = self.space(torch.cat(terms, dim=-1), None, gathered=True).relu()
        x = self.dropout(layer_norm((self.time(mixed) + self.skip(x)).relu(), 3))
        return self.readout(torch.cat([x[:, :, middle], x.mean(2)], dim=-1)), 0.001 * penalty
