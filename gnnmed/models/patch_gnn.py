"""A small convolutional encoder for each patch, a graph over the patches, and attention pooling.

The convolution is a linear map of unfolded windows, so whole batches of patients run at once.
Where a frozen encoder made the features, it is left out. A linear path from each patch straight to
the output keeps what pooling loses: where in the picture a finding lies.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import mean_operator
from gnnmed.layers.pooling import AttentionPooling
from gnnmed.layers.weights import Weights
from gnnmed.models.base import Architecture, Model, architectures
from gnnmed.pyg import Data
from gnnmed.sections.training import Recipe

_DIRECT = 4.0
"""The gain of the linear path, for features of unit norm."""


@architectures.register
class PatchGNN(Architecture):
    """CNN and GNN with attention pooling (Ilse et al. 2018): classifies pictures and views."""

    kind: str = "patch_gnn"
    filters: int = Field(16, ge=1, le=256)
    kernel: int = Field(3, ge=1, le=15)
    hidden: int = Field(16, ge=1, le=1024)
    layers: int = Field(2, ge=1, le=16)
    dropout: float = Field(0.0, ge=0, lt=1)

    def check(self, layout: Layout) -> None:
        if not layout.patch:
            raise ValueError(f'model.kind = "{self.kind}" needs graph.kind = "patches".')

    def build(self, layout: Layout, outputs: int) -> Model:
        return PatchModel(self, layout, outputs)

    def recipe(self, layout: Layout, signal: float) -> Recipe:
        steps = round(min(45.0, max(15.0, signal / 15)))
        return Recipe(steps, clip=1.0, learning_rate=0.005, optimiser="adam")


class PatchModel(Model):
    def __init__(self, options: PatchGNN, layout: Layout, outputs: int) -> None:
        super().__init__()
        assert layout.patch
        self.patch, width = layout.patch, options.hidden
        self.kernel = min(options.kernel, layout.patch[1])
        self.convolve: nn.Linear | None = None
        features = layout.features
        if layout.patch[1] > 1:
            self.convolve = nn.Linear(layout.patch[0] * self.kernel**2, options.filters)
            features = 2 * options.filters
        self.embed = nn.Linear(features, width)
        self.direct = nn.Linear(layout.shape[0] * features, outputs, bias=False)
        nn.init.zeros_(self.direct.weight)
        self.places = Weights(torch.zeros(layout.shape[0], width))
        self.layers = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(options.layers))
        self.dropout = nn.Dropout(options.dropout)
        self.readout = AttentionPooling(width, outputs)

    def prepare(self, graphs: Data) -> Data:
        """Pixels become [cases, nodes, windows, a window's pixels]."""
        if self.convolve:
            patches, stride = graphs.x.reshape(-1, *self.patch), max(1, self.patch[1] // 8)
            windows = functional.unfold(patches, self.kernel, stride=stride)
            graphs.x = windows.mT.unflatten(0, graphs.x.shape[:2]).contiguous()
        graphs.adj = mean_operator(graphs.adj)
        return graphs

    def forward(self, graphs: Data) -> Tensor:
        x = graphs.x
        if self.convolve:
            maps = self.convolve(x).relu()
            x = torch.cat([maps.mean(2), maps.amax(2)], dim=-1)
        direct = self.direct(x.flatten(1)) * (_DIRECT / self.direct.in_features**0.5)
        x = self.embed(self.dropout(x))
        x = x + self.places(x)
        for layer in self.layers:
            x = x + layer(self.dropout(torch.cat([x, graphs.adj @ x], dim=-1))).relu()
        return self.readout(x) + direct
