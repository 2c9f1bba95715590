"""Graph convolutional network (Kipf and Welling 2017): X ← ReLU(Â·X·W), layer after layer."""

from pydantic import Field
from torch import Tensor, nn
from torch_geometric.data import Data

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import gcn_operator
from gnnmed.layers.readout import RegionReadout
from gnnmed.models.base import Architecture, Model, architectures


@architectures.register
class GCN(Architecture):
    kind: str = "gcn"
    hidden: int = Field(16, ge=1, le=4096)
    layers: int = Field(2, ge=1, le=16)

    def build(self, layout: Layout, outputs: int) -> Model:
        return GCNModel(self, layout, outputs)


class GCNModel(Model):
    def __init__(self, options: GCN, layout: Layout, outputs: int) -> None:
        super().__init__()
        widths = [layout.features] + [options.hidden] * (options.layers - 1)
        self.layers = nn.ModuleList(nn.Linear(width, options.hidden) for width in widths)
        self.readout = RegionReadout(layout.shape[0], options.hidden, outputs)

    def prepare(self, graphs: Data) -> Data:
        graphs.adj = gcn_operator(graphs.adj)
        graphs.x = graphs.adj @ graphs.x
        return graphs

    def forward(self, graphs: Data) -> Tensor:
        x = graphs.x
        for depth, layer in enumerate(self.layers):
            x = layer(graphs.adj @ x if depth else x).relu()
        return self.readout(x)
