"""What models of large sparse graphs share, and the sparse forms of GCN, GraphSAGE and GAT."""

import itertools
from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.layers.pooling import AttentionPooling, by_case
from gnnmed.layers.rectified import rectified
from gnnmed.layers.sparse import operator
from gnnmed.layers.sparse_attention import SparseAttention
from gnnmed.models.base import Architecture, Model
from gnnmed.models.stacked import Stacked
from gnnmed.pyg import Data
from gnnmed.sections.training import Recipe


def sparse_recipe(layout: Layout, signal: float) -> Recipe:
    """A patient's thousands of labelled nodes agree on a direction, which repays many steps."""
    steps = min(300.0, max(30.0, signal / 2)) / (1 if layout.per_node else 3)
    return Recipe(round(steps), clip=0.1, learning_rate=0.01, optimiser="adam")


class SparseArchitecture(Architecture):
    accepts: ClassVar[tuple[str, ...]] = ("sparse",)

    def recipe(self, layout: Layout, signal: float) -> Recipe:
        return sparse_recipe(layout, signal)


class StackedOrSparse(Stacked):
    """A stack of convolutions that has a sparse form as well."""

    accepts: ClassVar[tuple[str, ...]] = ("static", "sparse")

    @abstractmethod
    def sparse(self, layout: Layout, widths: list[int], outputs: int) -> Model: ...

    def build(self, layout: Layout, outputs: int) -> Model:
        if layout.dense:
            return super().build(layout, outputs)
        return self.sparse(layout, [self.hidden] * self.layers, outputs)

    def check(self, layout: Layout) -> None:
        super().check(layout)
        if not layout.dense and self.readout != "regions":
            raise ValueError("Graphs whose size varies are pooled by attention. Remove readout.")

    def recipe(self, layout: Layout, signal: float) -> Recipe:
        return super().recipe(layout, signal) if layout.dense else sparse_recipe(layout, signal)


class NodeReadout(nn.Linear):
    """Each output lies together in memory, which is the faster for few outputs and for the loss."""

    def forward(self, input: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], self.weight, input.T).T


class SparseModel(Model):
    """`states` gives [nodes, width]. The read-out maps each node, or else pools them all."""

    batched = False
    stateless = True
    divisible = True

    def __init__(self, layout: Layout, width: int, outputs: int) -> None:
        super().__init__()
        self.per_node = layout.per_node
        self.readout: nn.Module = (NodeReadout if self.per_node else AttentionPooling)(
            width, outputs
        )

    def states(self, graphs: Data) -> Tensor:
        raise NotImplementedError

    def forward(self, graphs: Data) -> Tensor:
        x = self.states(graphs)
        if self.per_node:
            return self.readout(x)
        return torch.cat([self.readout(rows[None]) for rows in by_case(x, graphs)])


def with_operator(graphs: Data, *, loops: bool, symmetric: bool = False) -> Data:
    """Replace `edge_index` by an `operator`."""
    edges = graphs.pop("edge_index")
    graphs.operator = operator(edges, len(graphs.x), loops=loops, symmetric=symmetric)
    return graphs


class SparseGCN(SparseModel):
    """X ← ReLU(Â·X·W)"""

    copies: ClassVar[int] = 1
    """Of a node's width in a layer's input."""

    def __init__(self, layout: Layout, widths: list[int], outputs: int, dropout: float) -> None:
        super().__init__(layout, widths[-1], outputs)
        self.dropout = nn.Dropout(dropout)
        pairs = itertools.pairwise([layout.features, *widths])
        self.layers: Any = nn.ModuleList(nn.Linear(self.copies * a, b) for a, b in pairs)

    def prepare(self, graphs: Data) -> Data:
        graphs.x = with_operator(graphs, loops=True, symmetric=True).operator @ graphs.x
        return graphs

    def convolve(self, layer: Any, x: Tensor, graphs: Data) -> Tensor:
        """For every layer but the first, whose input `prepare` has already gathered."""
        return rectified(graphs.operator @ x, layer.weight, layer.bias)

    def states(self, graphs: Data) -> Tensor:
        first, *later = self.layers
        x = self.dropout(rectified(graphs.x, first.weight, first.bias))
        for layer in later:
            x = self.dropout(self.convolve(layer, x, graphs))
        return x


class SparseSAGE(SparseGCN):
    """X ← ReLU([X ‖ the mean of the neighbours' X]·W)"""

    copies = 2

    def prepare(self, graphs: Data) -> Data:
        around = with_operator(graphs, loops=False).operator @ graphs.x
        graphs.x = torch.cat([graphs.x, around], dim=1)
        return graphs

    def convolve(self, layer: Any, x: Tensor, graphs: Data) -> Tensor:
        own, near = layer.weight.chunk(2, dim=1)
        return rectified(x, own, layer.bias, near, [graphs.operator])


class SparseGAT(SparseModel):
    def __init__(
        self, layout: Layout, widths: list[int], outputs: int, dropout: float, heads: int
    ) -> None:
        """`widths` are those of one head."""
        super().__init__(layout, heads * widths[-1], outputs)
        self.dropout = nn.Dropout(dropout)
        inputs = [layout.features, *(heads * width for width in widths[:-1])]
        self.layers = nn.ModuleList(map(SparseAttention, inputs, widths, itertools.repeat(heads)))

    def prepare(self, graphs: Data) -> Data:
        return with_operator(graphs, loops=True)

    def states(self, graphs: Data) -> Tensor:
        x = graphs.x
        for layer in self.layers:
            x = self.dropout(functional.elu(layer(x, graphs.operator)))
        return x
