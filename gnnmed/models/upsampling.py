"""From a connectome X on a coarse atlas to the edges of a fine one."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from gnnmed.graphs.base import Layout
from gnnmed.layers.convolutions import Convolution, GCNConv
from gnnmed.layers.weights import Weights
from gnnmed.models.base import Architecture, Model, architectures
from gnnmed.models.stacked import Stack, Stacked
from gnnmed.pyg import Data
from gnnmed.sections.training import Recipe
from gnnmed.tasks.base import Task

_PACE = 2.0
"""How much faster the template moves than the other weights. It has further to go."""


class BilinearModel(Model):
    """T + U·X·Uᵀ: a template of the fine connectome, and the patient's departure from it."""

    index: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        assert layout.finer
        self.spread = nn.Linear(layout.features, layout.finer, bias=False)
        nn.init.normal_(self.spread.weight, std=0.3 / layout.features**0.5)
        index = torch.ones(layout.finer, layout.finer).triu(1).flatten().nonzero()[:, 0]
        self.register_buffer("index", index, persistent=False)
        self.template = Weights(torch.zeros(len(index)))

    def coarse(self, graphs: Data) -> Tensor:
        """The symmetric matrix to upsample."""
        return graphs.x

    def forward(self, graphs: Data) -> Tensor:
        fine = self.spread(self.spread(self.coarse(graphs)).mT)
        return fine.flatten(1).index_select(1, self.index) + _PACE * self.template(fine)


@architectures.register
class Bilinear(Architecture):
    """Bilinear upsampling: the baseline for super-resolution, linear in the coarse connectome."""

    kind: str = "bilinear"

    def check_target(self, layout: Layout, target: Task) -> None:
        if target.kind != "super_resolution":
            raise ValueError(f'model.kind = "{self.kind}" needs target.kind = "super_resolution".')

    def build(self, layout: Layout, outputs: int) -> Model:
        return BilinearModel(layout)

    def recipe(self, layout: Layout, signal: float) -> Recipe:
        """Every patient has thousands of labels, and so a gradient that is worth many steps."""
        steps = min(80.0, max(30.0, signal / 20))
        return Recipe(round(steps), clip=0.02, learning_rate=0.04, optimiser="adam")


@architectures.register
class GSRNet(Bilinear, Stacked):
    """GSR-Net (after Isallari and Rekik 2020): upsamples GCN embeddings, whose products are edges.

    The paper upsamples through each patient's Laplacian eigenvectors, whose signs and order are
    arbitrary. Here the upsampling matrix is trained outright, and the encoder is a plain GCN.
    """

    kind: str = "gsr_net"
    hidden: int = Field(16, ge=1, le=1024)
    readout: Literal["regions"] = "regions"

    def convolution(self, inputs: int) -> Convolution:
        return GCNConv(inputs, self.hidden)

    def build(self, layout: Layout, outputs: int) -> Model:
        return GSRNetModel(self, layout)


class GSRNetModel(BilinearModel):
    def __init__(self, options: GSRNet, layout: Layout) -> None:
        super().__init__(layout)
        self.stack = Stack(options, layout.features)
        self.signs = Weights(torch.zeros(1, self.stack.width))

    def prepare(self, graphs: Data) -> Data:
        graphs.gathered, graphs.adj = self.stack.prepare(graphs.x, graphs.adj)
        return graphs

    def coarse(self, graphs: Data) -> Tensor:
        z = self.stack(graphs.gathered, graphs.adj)
        return graphs.x + (z * self.signs(z)) @ z.mT / z.shape[2]
