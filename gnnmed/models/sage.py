"""xᵢ ← ReLU(W·[xᵢ ‖ meanⱼ xⱼ]), over all neighbours rather than a sample."""

from gnnmed.graphs.base import Layout
from gnnmed.layers.convolutions import Convolution, SAGEConv
from gnnmed.models.base import Model, architectures
from gnnmed.models.sparse import SparseSAGE, StackedOrSparse


@architectures.register
class GraphSAGE(StackedOrSparse):
    """GraphSAGE (Hamilton et al. 2017): keeps a node apart from its neighbours."""

    kind: str = "sage"

    def sparse(self, layout: Layout, widths: list[int], outputs: int) -> Model:
        return SparseSAGE(layout, widths, outputs, self.dropout)

    def convolution(self, inputs: int) -> Convolution:
        return SAGEConv(inputs, self.hidden)
