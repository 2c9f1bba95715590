"""X ← ReLU(Â·X·W), layer after layer."""

from gnnmed.graphs.base import Layout
from gnnmed.layers.convolutions import Convolution, GCNConv
from gnnmed.models.base import Model, architectures
from gnnmed.models.sparse import SparseGCN, StackedOrSparse


@architectures.register
class GCN(StackedOrSparse):
    """GCN (Kipf and Welling 2017): the usual first choice among deep graph models."""

    kind: str = "gcn"

    def sparse(self, layout: Layout, widths: list[int], outputs: int) -> Model:
        return SparseGCN(layout, widths, outputs, self.dropout)

    def convolution(self, inputs: int) -> Convolution:
        return GCNConv(inputs, self.hidden)
