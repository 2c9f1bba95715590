"""Models that learn which nodes are joined, as is usual for EEG. They ignore a patient's edges."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.layers.convolutions import ChebConv, Convolution, GCNConv
from gnnmed.layers.learned import LearnedAdjacency
from gnnmed.layers.readout import Head, by_region
from gnnmed.layers.temporal import TimeConv
from gnnmed.models.base import Model, architectures
from gnnmed.models.stacked import Stacked, StackedModel
from gnnmed.pyg import Data


class LearnedModel(StackedModel):
    def __init__(
        self, options: Stacked, layout: Layout, outputs: int, *, signed: bool, sparsity: float = 0.0
    ) -> None:
        super().__init__(options, layout, outputs)
        self.adjacency, self.edges = LearnedAdjacency(layout, signed=signed), options.edges
        self.sparsity = sparsity

    def prepare(self, graphs: Data) -> Data:
        del graphs.adj
        return graphs

    def states(self, graphs: Data) -> Tensor:
        return self._over(self.adjacency(graphs.x), graphs.x)

    def _over(self, adj: Tensor, x: Tensor) -> Tensor:
        x, adj = self.whole(x, adj if self.edges else 0 * adj)
        return self.stack(x, self.stack.first.operator(adj, len(x)), gathered=False)

    def forward(self, graphs: Data) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        adj = self.adjacency(graphs.x)
        return self.readout(self._over(adj, graphs.x)), self.sparsity * adj.abs().sum(2).mean(1)


@architectures.register
class DGCNN(Stacked):
    """DGCNN (Song et al. 2018): Chebyshev filters over an adjacency that is trained with them."""

    kind: str = "dgcnn"
    layers: int = Field(1, ge=1, le=16)
    terms: int = Field(2, ge=2, le=16)

    def convolution(self, inputs: int) -> Convolution:
        return ChebConv(inputs, self.hidden, terms=self.terms)

    def build(self, layout: Layout, outputs: int) -> Model:
        return LearnedModel(self, layout, outputs, signed=False)


@architectures.register
class RGNN(Stacked):
    """RGNN (Zhong et al. 2020): an SGC over a trained adjacency that is signed and kept sparse.

    The paper also trains against a classifier of subjects and softens labels by a table of related
    emotions. The first compares patients, the second suits one data set, and both are left out.
    """

    kind: str = "rgnn"
    layers: int = Field(1, ge=1, le=1)
    hops: int = Field(2, ge=1, le=16)
    sparsity: float = Field(0.01, ge=0)
    """The weight of the L1 penalty on a node's edges."""

    def convolution(self, inputs: int) -> Convolution:
        return GCNConv(inputs, self.hidden, self.hops)

    def build(self, layout: Layout, outputs: int) -> Model:
        return LearnedModel(self, layout, outputs, signed=True, sparsity=self.sparsity)


class BroadReadout(nn.Module):
    """Convolutions along the nodes, all side by side, and fixed random enhancement nodes."""

    random: Tensor

    def __init__(self, nodes: int, width: int, outputs: int, enhancements: int) -> None:
        super().__init__()
        self.deeper = nn.ModuleList(TimeConv(width, width, 3) for _ in range(2))
        features = 3 * nodes * width
        # NumPy promises that this generator never changes, so the matrix need not be sent.
        random = np.random.RandomState(0).standard_normal((features, enhancements))
        self.register_buffer("random", torch.from_numpy(random).float(), persistent=False)
        self.head = Head(features + enhancements, outputs)

    def forward(self, x: Tensor) -> Tensor:
        states = [x]
        for layer in self.deeper:
            states.append(layer(states[-1][:, None])[:, 0].relu())
        features = functional.normalize(by_region(torch.cat(states, dim=-1)))
        enhanced = (features @ self.random).tanh() / self.random.shape[1] ** 0.5
        return self.head(torch.cat([features, enhanced], dim=1))


@architectures.register
class GCBNet(DGCNN):
    """GCB-net (Zhang et al. 2019): DGCNN, deepened by plain convolutions, with a broad read-out.

    The paper solves for the read-out by ridge regression over the cohort. Here it is trained.
    """

    kind: str = "gcb_net"
    hidden: int = Field(16, ge=1, le=1024)
    readout: Literal["regions"] = "regions"
    enhancements: int = Field(64, ge=1, le=4096)

    def build(self, layout: Layout, outputs: int) -> Model:
        model = LearnedModel(self, layout, outputs, signed=False)
        model.readout = BroadReadout(layout.shape[0], self.hidden, outputs, self.enhancements)
        return model
