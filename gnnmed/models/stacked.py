"""What the deep models share: their options, and a stack of convolutions under a read-out."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from gnnmed.graphs.base import Layout
from gnnmed.layers.convolutions import Convolution
from gnnmed.layers.readout import GAIN, READOUTS, ReadoutKind, with_master
from gnnmed.models.base import Architecture, Model
from gnnmed.pyg import Data
from gnnmed.sections.training import Recipe


class Deep(Architecture):
    hidden: int = Field(16, ge=1, le=1024)
    dropout: float = Field(0.0, ge=0, lt=1)

    def recipe(self, layout: Layout, signal: float) -> Recipe:
        """Adam, whose every weight moves by about the rate in a step.

        The more features a case has, the further that moves its outputs and the sooner it overfits,
        so wide graphs get a lower rate and fewer steps. Noise slows Adam down, which a higher rate
        makes up for. The clip is the gradient of a patient about whom the model knows nothing.
        """
        breadth = (layout.shape[0] * layout.features) ** 0.5
        steps = min(100.0, max(25.0, 4000 / breadth), max(15.0, signal / 35))
        rate = min(0.01, 0.35 / breadth + 6 / signal)
        return Recipe(round(steps), clip=GAIN / 2, learning_rate=rate, optimiser="adam")


class Temporal(Deep):
    accepts = ("temporal",)


class Stacked(Deep):
    """A subclass says which convolution to stack."""

    activation: ClassVar[type[nn.Module]] = nn.ReLU
    every_layer: ClassVar[bool] = False
    """Whether the read-out takes the states of all layers, or of the last."""

    hidden: int = Field(32, ge=1, le=1024)
    layers: int = Field(2, ge=1, le=16)
    readout: ReadoutKind = "regions"

    @abstractmethod
    def convolution(self, inputs: int) -> Convolution: ...

    def build(self, layout: Layout, outputs: int) -> Model:
        return StackedModel(self, layout, outputs)


class Stack(nn.Module):
    """Convolutions, each followed by the activation and dropout."""

    def __init__(self, options: Stacked, inputs: int) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList()
        for _ in range(options.layers):
            self.layers.append(layer := options.convolution(inputs))
            inputs = layer.outputs
        self.activation, self.dropout = options.activation(), nn.Dropout(options.dropout)
        self.every_layer = options.every_layer
        self.width = inputs * (options.layers if options.every_layer else 1)

    @property
    def first(self) -> Convolution:
        return self.layers[0]

    def prepare(self, x: Tensor, adj: Tensor) -> tuple[Tensor, Any]:
        """The arguments of `forward`."""
        return self.first.prepare(x, adj)

    def forward(self, x: Tensor, operator: Any, *, gathered: bool = True) -> Tensor:
        states = []
        for depth, layer in enumerate(self.layers):
            x = self.dropout(self.activation(layer(x, operator, gathered=gathered and not depth)))
            states.append(x)
        return torch.cat(states, dim=-1) if self.every_layer else x


class StackedModel(Model):
    def __init__(self, options: Stacked, layout: Layout, outputs: int) -> None:
        super().__init__()
        self.symmetric, self.master = layout.symmetric, options.readout == "master"
        self.stack = Stack(options, layout.features)
        self.readout = READOUTS[options.readout](layout.shape[0], self.stack.width, outputs)

    def tune(self, *, signal: float, centre: Tensor) -> None:
        if self.symmetric:
            start_from_networks(self.stack.first.project, centre)

    def prepare(self, graphs: Data) -> Data:
        graphs.x, graphs.adj = self.stack.prepare(*self.whole(graphs.x, graphs.adj))
        return graphs

    def whole(self, x: Tensor, adj: Tensor) -> tuple[Tensor, Tensor]:
        """The graph with any node that the read-out adds."""
        return with_master(x, adj) if self.master else (x, adj)

    def states(self, graphs: Data) -> Tensor:
        return self.stack(graphs.x, graphs.adj)

    def forward(self, graphs: Data) -> Tensor:
        return self.readout(self.states(graphs))


class OpeningModel(Model):
    """A model that opens with one convolution, whose `operator` and input sites keep."""

    def __init__(self, options: Deep, layout: Layout, first: Convolution) -> None:
        super().__init__()
        self.first, self.dropout = first, nn.Dropout(options.dropout)
        self.symmetric = layout.symmetric and not layout.steps

    def tune(self, *, signal: float, centre: Tensor) -> None:
        if self.symmetric:
            start_from_networks(self.first.project, centre)

    def prepare(self, graphs: Data) -> Data:
        graphs.x, graphs.operator = self.first.prepare(graphs.x, graphs.adj)
        return graphs

    def opening(self, graphs: Data) -> Tensor:
        return self.first(graphs.x, graphs.operator, gathered=True)


@torch.no_grad()
def start_from_networks(layer: nn.Linear, centre: Tensor) -> None:
    """Turn a first layer towards the leading eigenvectors of the mean connectivity matrix.

    Those are the brain's main networks, and a node's few channels say more as its ties to them than
    as random mixtures. The mean is already noised, so this costs no budget.
    """
    regions = len(centre)
    if layer.out_features < regions and centre.any():
        networks = torch.linalg.eigh(centre).eigenvectors.T.flip(0)[: layer.out_features]
        layer.weight.div_(3)[:, :regions] += networks
