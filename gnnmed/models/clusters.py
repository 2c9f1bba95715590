"""Models that pool by sharing the nodes out among learnt clusters."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.layers.attention import GraphAttention
from gnnmed.layers.coarsening import MemoryPool, soft_pool
from gnnmed.layers.convolutions import GCNConv, SAGEConv
from gnnmed.layers.readout import RegionReadout
from gnnmed.models.base import Model, architectures
from gnnmed.models.stacked import Deep, OpeningModel
from gnnmed.pyg import Data


class Clustering(Deep):
    clusters: int = Field(8, ge=1, le=512)
    regularise: float = Field(0.01, ge=0)
    """The weight of the penalties that make clusters sharp."""


@architectures.register
class DiffPool(Clustering):
    """DiffPool (Ying et al. 2018): one convolution assigns nodes to clusters, another embeds them.

    The link penalty is taken within each patient's graph, and batch normalisation is left out.
    """

    kind: str = "diffpool"

    def build(self, layout: Layout, outputs: int) -> Model:
        return DiffPoolModel(self, layout, outputs)


class DiffPoolModel(OpeningModel):
    def __init__(self, options: DiffPool, layout: Layout, outputs: int) -> None:
        super().__init__(options, layout, GCNConv(layout.features, options.hidden))
        self.regularise = options.regularise
        self.assign = GCNConv(layout.features, options.clusters)
        self.coarse = SAGEConv(options.hidden, options.hidden)
        self.readout = RegionReadout(options.clusters, options.hidden, outputs)

    def forward(self, graphs: Data) -> tuple[Tensor, Tensor]:
        x = self.dropout(self.opening(graphs).relu())
        logits = self.assign(graphs.x, graphs.operator, gathered=True)
        x, adj, link, entropy = soft_pool(x, graphs.adj, logits)
        x = self.coarse(x, self.coarse.operator(adj, len(x))).relu()
        return self.readout(x), self.regularise * (link + entropy)


@architectures.register
class MemPool(Clustering):
    """MemPool (Khasahmadi et al. 2020): attention embeds the nodes, and memory keys gather them."""

    kind: str = "mempool"
    heads: int = Field(2, ge=1, le=32)
    """Sets of keys."""

    def build(self, layout: Layout, outputs: int) -> Model:
        return MemPoolModel(self, layout, outputs)


class MemPoolModel(OpeningModel):
    def __init__(self, options: MemPool, layout: Layout, outputs: int) -> None:
        first = GraphAttention(layout.features, options.hidden, 1, weighted=True)
        super().__init__(options, layout, first)
        self.regularise = options.regularise
        self.pool = MemoryPool(options.hidden, options.clusters, options.heads)
        self.readout = RegionReadout(options.clusters, options.hidden, outputs)

    def forward(self, graphs: Data) -> tuple[Tensor, Tensor]:
        x, divergence = self.pool(self.dropout(functional.leaky_relu(self.opening(graphs))))
        return self.readout(functional.leaky_relu(x)), self.regularise * divergence
