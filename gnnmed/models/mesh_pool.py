"""Learnable pooling of a surface (Gopinath et al. 2020), for one output from all its vertices.

Each vertex is shared among a few regions by a softmax over its state, which knows its spectral
coordinates. The regions' mean states are convolved over the pooled graph Sᵀ·A·S and weighed apart.
The loss gains a penalty for neighbours that fall in different regions.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from gnnmed.graphs.base import Layout
from gnnmed.layers.pooling import by_case
from gnnmed.models.base import Model, architectures
from gnnmed.models.residual import Residual, ResidualModel
from gnnmed.pyg import Data


@architectures.register
class MeshPool(Residual):
    """Learnable pooling (Gopinath et al. 2020): one class or number for a whole surface."""

    kind: str = "mesh_pool"
    hidden: int = Field(16, ge=1, le=1024)
    layers: int = Field(2, ge=1, le=16)
    regions: int = Field(8, ge=2, le=256)
    smoothness: float = Field(0.1, ge=0)

    def check(self, layout: Layout) -> None:
        super().check(layout)
        if layout.per_node:
            raise ValueError(f'model.kind = "{self.kind}" predicts for a whole graph, not by node.')

    def build(self, layout: Layout, outputs: int) -> Model:
        return MeshPoolModel(self, layout, outputs)


class MeshPoolModel(ResidualModel):
    def __init__(self, options: MeshPool, layout: Layout, outputs: int) -> None:
        super().__init__(options, layout, outputs)
        self.smoothness = options.smoothness
        self.assign = nn.Linear(options.hidden, options.regions)
        nn.init.normal_(self.assign.weight, std=4 / options.hidden**0.5)
        self.pooled = nn.Linear(2 * options.hidden, options.hidden)
        self.readout = nn.Linear(options.regions * options.hidden, outputs)

    def forward(self, graphs: Data) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        states = self.states(graphs)
        shares = self.assign(states).softmax(1)
        parts = (by_case(each, graphs) for each in (states, shares, graphs.operator @ shares))
        regions, penalties = [], []
        for x, share, around in zip(*parts, strict=True):
            share_of_region = (share / (share.sum(0) + 1e-6)).T
            means = share_of_region @ x
            near = share_of_region @ around @ means
            regions.append(means + self.pooled(torch.cat([means, near], dim=1)).relu())
            penalties.append((share - around).square().sum(1).mean())
        outputs = self.readout(torch.stack(regions).flatten(1))
        return outputs, self.smoothness * torch.stack(penalties)
