"""What every model provides. A model knows nothing of privacy or of sites."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn

from gnnmed.graphs.base import Layout
from gnnmed.pyg import Data
from gnnmed.registry import Kind, Registry
from gnnmed.sections.training import Recipe
from gnnmed.tasks.base import Task

_FORMS = {
    "static": "static graphs of one size",
    "temporal": "graphs over time",
    "views": "several views of a patient",
    "sparse": "graphs whose size varies",
}


class Model(nn.Module):
    """`forward` takes prepared graphs and gives [cases, outputs], or [nodes, outputs] `per_node`.

    It may give a pair instead: those outputs, and a penalty, [cases], to add to the loss.
    """

    batched: ClassVar[bool] = True
    """A promise that no case affects another, and that every weight is in an `nn.Linear` or a
    `Weights` layer whose input has the case as its first axis and whose output is not changed in
    place. A model that does not make it is run one patient at a time."""
    stateless: ClassVar[bool] = False
    """A promise that running the model changes nothing in it. A model that makes neither promise
    is copied for each patient, so that none leaves a trace for the next."""
    divisible: ClassVar[bool] = False
    """Whether it can train on some of a sparse graph's nodes, with the `Operator` among them."""

    @property
    def members(self) -> list["Model"]:
        """The models that each have a loss of their own: more than one in an ensemble."""
        return [self]

    def prepare(self, graphs: Data) -> Data:
        """Whatever does not depend on the weights. Sites compute it once and keep it."""
        return graphs

    def tune(self, *, signal: float, centre: Tensor) -> None:
        """Set buffers or first weights at the coordinator before training, from noised values."""


class Architecture(Kind):
    """The `[model]` table of a study. `gnnmed models` shows a subclass's first line."""

    accepts: ClassVar[tuple[str, ...]] = ("static",)
    """Any of "static", "temporal", "views" and "sparse"."""

    edges: bool = True
    """False hides the graph's edges from the model, which shows what they are worth."""

    @abstractmethod
    def build(self, layout: Layout, outputs: int) -> Model: ...

    def check(self, layout: Layout) -> None:
        """Raise a `ValueError` for graphs that the model cannot take."""
        form = "sparse" if not layout.dense else "temporal" if layout.steps else "static"
        if form not in self.accepts and not ("views" in self.accepts and layout.views):
            raise ValueError(
                f'model.kind = "{self.kind}" takes {" or ".join(_FORMS[f] for f in self.accepts)}, '
                f"and this study has {_FORMS[form]}. `gnnmed models` lists the models that fit."
            )

    def check_target(self, layout: Layout, target: Task) -> None:
        """Raise a `ValueError` for a target that the model cannot predict from such graphs."""

    def recipe(self, layout: Layout, signal: float) -> Recipe:
        """Default training settings.

        `signal` is the number of patients times μ: how far a clipped mean stands above its noise
        if the whole training budget is spent on it. It is infinite with privacy off.
        """
        steps = min(60.0, max(20.0, signal / 25))
        rate = 0.003 if math.isinf(signal) else 0.01
        return Recipe(steps=round(steps), clip=1.0, learning_rate=rate, optimiser="adam")


def _adopt(found: Any) -> Any:
    """A plug-in may be a plain PyG model."""
    if isinstance(found, type) and issubclass(found, nn.Module):
        from gnnmed.models.unchanged import as_architecture

        return as_architecture(found)
    return found


architectures: Registry[Architecture] = Registry(
    "gnnmed.models", default="smooth", base=Architecture, adopt=_adopt
)
