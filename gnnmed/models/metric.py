"""Metric learning: an embedding in which patients lie near their own class.

The papers draw pairs or triplets of patients, so that one patient's gradient depends on others.
Here the other members are trained proxies, one for each class (Movshovitz-Attias et al. 2017).
Distances to the proxies are also the logits, so the models give probabilities like any other.

The loss is the mean over the other classes, not that of the nearest. The proxies start equal, so
rounding would pick the nearest, and in a batch rounding can depend on who else is there.
"""

from abc import abstractmethod
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.layers.convolutions import ChebConv, Convolution, GCNConv
from gnnmed.layers.readout import GAIN, by_region
from gnnmed.layers.weights import Weights
from gnnmed.models.base import Model, architectures
from gnnmed.models.stacked import Stacked, StackedModel
from gnnmed.pyg import Data
from gnnmed.tasks.base import Task


class Proxies(nn.Module):
    """[cases, nodes, width] → [cases, classes]: squared distances from an embedding of norm one."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.proxies = Weights(torch.zeros(classes, width + 1))

    def forward(self, x: Tensor) -> Tensor:
        x = functional.pad(functional.normalize(by_region(x)), (0, 1), value=0.2)
        return (functional.normalize(x)[:, None] - self.proxies(x)).square().sum(-1)


class Metric(Stacked):
    readout: Literal["regions"] = "regions"
    margin: float

    @abstractmethod
    def penalty(self, own: Tensor, other: Tensor) -> Tensor:
        """From the squared distances to a case's own proxy and to another class's."""

    def check_target(self, layout: Layout, target: Task) -> None:
        if target.kind != "classes":
            raise ValueError(f'model.kind = "{self.kind}" needs a target of kind "classes".')

    def build(self, layout: Layout, outputs: int) -> Model:
        return MetricModel(self, layout, outputs)


class MetricModel(StackedModel):
    def __init__(self, options: Metric, layout: Layout, outputs: int) -> None:
        super().__init__(options, layout, outputs)
        self.penalty, self.binary = options.penalty, outputs == 1
        self.readout = Proxies(layout.shape[0] * self.stack.width, max(2, outputs))

    def forward(self, graphs: Data) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        squared, y = super().forward(graphs), graphs.y[:, None]
        each = self.penalty(squared.gather(1, y), squared).scatter(1, y, 0)
        penalty = each.sum(1) / (squared.shape[1] - 1)
        logits = -GAIN / 2 * squared
        return logits.diff() if self.binary else logits, penalty * graphs.labelled


@architectures.register
class Siamese(Metric):
    """Siamese GCN (Ktena et al. 2018): a contrastive loss on Chebyshev embeddings."""

    kind: str = "siamese"
    terms: int = Field(3, ge=1, le=16)
    margin: float = Field(1.4, gt=0)

    def convolution(self, inputs: int) -> Convolution:
        return ChebConv(inputs, self.hidden, terms=self.terms)

    def penalty(self, own: Tensor, other: Tensor) -> Tensor:
        return (own + (self.margin - (other + 1e-12).sqrt()).relu().square()) / 2


@architectures.register
class Triplet(Metric):
    """Triplet GCN (Yao et al. 2019): a patient's own class must be nearer than any other."""

    kind: str = "triplet"
    margin: float = Field(0.4, gt=0)

    def convolution(self, inputs: int) -> Convolution:
        return GCNConv(inputs, self.hidden)

    def penalty(self, own: Tensor, other: Tensor) -> Tensor:
        return (own - other + self.margin).relu()
