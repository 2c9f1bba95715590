"""What every model provides. A model knows nothing of privacy or of sites."""

import math
from abc import abstractmethod
from typing import ClassVar

from torch import Tensor, nn
from torch_geometric.data import Data

from gnnmed.graphs.base import Layout
from gnnmed.registry import Kind, Registry
from gnnmed.training import Recipe


class Model(nn.Module):
    """`forward` takes prepared graphs and gives [cases, outputs], or [nodes, outputs] `per_node`.

    It may give a pair instead: those outputs, and a penalty, [cases], to add to the loss.
    """

    batched: ClassVar[bool] = True
    """A promise that no case affects another, and that every weight is in an `nn.Linear` or a
    `Weights` layer whose input has the case as its first axis and whose output is not changed in
    place. A model that does not make it is run one patient at a time."""

    def prepare(self, graphs: Data) -> Data:
        """Whatever does not depend on the weights. Sites compute it once and keep it."""
        return graphs

    def tune(self, *, signal: float, centre: Tensor) -> None:
        """Set buffers at the coordinator before training, from values that are already noised."""


class Architecture(Kind):
    """The `[model]` table of a study."""

    edges: bool = True
    """False hides the graph's edges from the model, which shows what they are worth."""

    @abstractmethod
    def build(self, layout: Layout, outputs: int) -> Model: ...

    def check(self, layout: Layout) -> None:
        """Raise a `ValueError` for graphs that the model cannot take."""
        if not layout.dense or layout.steps:
            raise ValueError(f'model.kind = "{self.kind}" needs static graphs of one size.')

    def recipe(self, layout: Layout, signal: float) -> Recipe:
        """Default training settings.

        `signal` is the number of patients times μ: how far a clipped mean stands above its noise
        if the whole training budget is spent on it. It is infinite with privacy off.
        """
        steps = min(60.0, max(10.0, signal / 25))
        rate = 0.003 if math.isinf(signal) else 0.01
        return Recipe(steps=round(steps), clip=1.0, learning_rate=rate, optimiser="adam")


architectures: Registry[Architecture] = Registry(
    "gnnmed.models", default="smooth", base=Architecture
)
