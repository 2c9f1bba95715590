"""The default model: one graph convolution whose strength follows the noise, then a linear map.

With P the mean over each node's neighbourhood, the convolution is S = a·I + (1 − a)·P. Features X
become S·X, and a connectivity matrix becomes S·X·Sᵀ, since both of its axes are nodes. This puts a
patient's whole clip into patterns that are smooth over the graph, which are the ones that can be
learnt through the noise. The more signal a study has, the larger a is and the finer the detail.

Connectomes with no public graph are smoothed over the consortium's mean connectome, which is
already noised: P is then the square root of its positive part.
"""

import torch
from pydantic import Field
from torch import Tensor

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import identity_like, mean_operator
from gnnmed.models.base import Model, architectures
from gnnmed.models.linear import Linear, LinearModel
from gnnmed.pyg import Data


class SmoothModel(LinearModel):
    detail: Tensor
    networks: Tensor | None

    def __init__(self, options: "Smooth", layout: Layout, outputs: int) -> None:
        super().__init__(layout, outputs)
        self.symmetric, self.automatic = layout.symmetric, options.detail is None
        self.own_edges = layout.adj is None and (options.own_edges or not layout.symmetric)
        from_mean = layout.adj is None and not self.own_edges and options.edges
        self.register_buffer("detail", torch.tensor(options.detail or 0.0))
        self.register_buffer("networks", torch.zeros(layout.shape) if from_mean else None)

    def tune(self, *, signal: float, centre: Tensor) -> None:
        if self.networks is not None:
            values, vectors = torch.linalg.eigh(centre)
            strength = (values / values[-1].clamp(min=1e-12)).clamp(min=0).sqrt()
            self.networks.copy_((vectors * strength) @ vectors.T)
        if self.automatic:
            noise = self.flatten.width**0.5 / signal  # Its norm in a mean gradient, in clips.
            detail = 0.8 / (1 + (noise / 0.1) ** 2)
            # A patient's own edges differ from the next one's, so smoothing over them adds
            # variance; and the mean's networks alone would leave out whole directions.
            least = 0.9 if self.own_edges else 0.0 if self.networks is None else 0.2
            self.detail.fill_(max(detail, least))

    def prepare(self, graphs: Data) -> Data:
        blur = mean_operator(graphs.adj.abs()) if self.networks is None else self.networks
        smooth = blur.lerp(identity_like(blur), self.detail)
        x = smooth @ graphs.x.flatten(2)
        graphs.x = x @ smooth.mT if self.symmetric else x
        return super().prepare(graphs)


@architectures.register
class Smooth(Linear):
    """Smoothing GCN: the default. One convolution, as strong as the noise calls for."""

    kind: str = "smooth"
    detail: float | None = Field(None, ge=0, le=2)
    """The weight a of a node itself. By default it follows from ε and the number of patients.

    Above one, the convolution sharpens, which suits a study with little noise or none."""
    own_edges: bool = False
    """Smooth a connectome over each patient's own edges, where the study has no public ones."""

    def build(self, layout: Layout, outputs: int) -> Model:
        return SmoothModel(self, layout, outputs)
