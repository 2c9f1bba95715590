"""xᵢ ← ELU(Σⱼ αᵢⱼ W·xⱼ), where α is learnt from the two ends of each edge."""

from pydantic import Field
from torch import nn

from gnnmed.graphs.base import Layout
from gnnmed.layers.attention import GraphAttention
from gnnmed.layers.convolutions import Convolution
from gnnmed.models.base import Model, architectures
from gnnmed.models.sparse import SparseGAT, StackedOrSparse


@architectures.register
class GAT(StackedOrSparse):
    """GAT (Veličković et al. 2018): learns how much each neighbour matters."""

    activation = nn.ELU

    kind: str = "gat"
    hidden: int = Field(16, ge=1, le=1024)
    """Channels of each head."""
    heads: int = Field(2, ge=1, le=32)

    def sparse(self, layout: Layout, widths: list[int], outputs: int) -> Model:
        return SparseGAT(layout, widths, outputs, self.dropout, self.heads)

    def convolution(self, inputs: int) -> Convolution:
        return GraphAttention(inputs, self.hidden, self.heads)


@architectures.register
class WeightedGAT(GAT):
    """Edge-weighted GAT (Gong and Cheng 2019): attention scaled by the strength of each edge."""

    accepts = ("static",)

    kind: str = "weighted_gat"

    def convolution(self, inputs: int) -> Convolution:
        return GraphAttention(inputs, self.hidden, self.heads, weighted=True)
