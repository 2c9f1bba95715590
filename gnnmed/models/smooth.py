"""The default model: one graph convolution whose strength follows the noise, then a linear map.

With P the mean over each node's neighbourhood, the convolution is S = a·I + (1 − a)·P. Features X
become S·X, and a connectivity matrix becomes S·X·Sᵀ, since both of its axes are nodes. This puts a
patient's whole clip into patterns that are smooth over the graph, which are the ones that can be
learnt through the noise. The more signal a study has, the larger a is and the finer the detail.
"""

import torch
from pydantic import Field
from torch import Tensor
from torch_geometric.data import Data

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import identity_like, mean_operator
from gnnmed.models.base import Model, architectures
from gnnmed.models.linear import Linear, LinearModel


class SmoothModel(LinearModel):
    detail: Tensor

    def __init__(self, layout: Layout, outputs: int, detail: float | None) -> None:
        super().__init__(layout, outputs)
        self.symmetric, self.automatic = layout.symmetric, detail is None
        self.public_edges = layout.adj is not None
        self.register_buffer("detail", torch.tensor(detail or 0.0))

    def tune(self, *, signal: float, centre: Tensor) -> None:
        if self.automatic:
            noise = self.flatten.width**0.5 / signal  # Its norm in a mean gradient, in clips.
            # A patient's own edges differ from the next one's, so smoothing over them adds
            # variance where smoothing over a public graph removes it.
            self.detail.fill_(0.8 / (1 + (noise / 0.1) ** 2) if self.public_edges else 0.9)

    def prepare(self, graphs: Data) -> Data:
        smooth = mean_operator(graphs.adj.abs()).lerp(identity_like(graphs.adj), self.detail)
        x = smooth @ graphs.x.flatten(2)
        graphs.x = x @ smooth.mT if self.symmetric else x
        return super().prepare(graphs)


@architectures.register
class Smooth(Linear):
    kind: str = "smooth"
    detail: float | None = Field(None, ge=0, le=1)
    """The weight a of a node itself. By default it follows from ε and the number of patients."""

    def build(self, layout: Layout, outputs: int) -> Model:
        return SmoothModel(layout, outputs, self.detail)
