"""How a model is trained: what a study may fix, and the recipe that fills in the rest."""

from dataclasses import dataclass, fields, replace
from typing import Literal, Self

from pydantic import Field, model_validator

from gnnmed.options import Options
from gnnmed.privacy.clipping import LARGEST_CLIP, SMALLEST_CLIP

Optimiser = Literal["sgd", "adam"]


@dataclass(frozen=True)
class Recipe:
    steps: int
    clip: float
    learning_rate: float
    optimiser: Optimiser
    momentum: float = 0.0
    weight_decay: float = 0.0


class Training(Options):
    """A key that is left out follows from the model, ε and the noised number of patients."""

    steps: int | None = Field(None, ge=1, le=100_000)
    """Rounds of training."""
    clip: float | None = Field(None, ge=SMALLEST_CLIP, le=LARGEST_CLIP)
    learning_rate: float | None = Field(None, gt=0)
    optimiser: Optimiser | None = None
    momentum: float | None = Field(None, ge=0, lt=1)
    weight_decay: float | None = Field(None, ge=0)
    local_steps: int = Field(1, ge=1, le=1000)
    """Steps that a site takes in a round before the weights are averaged."""
    sampling: float = Field(1.0, ge=1e-6, le=1)
    """Each patient's chance of being in a step."""
    cluster: int = Field(250_000, ge=16)
    """The most nodes of one sparse graph in a step. A larger one gives a changing part."""

    @model_validator(mode="after")
    def _sampled_plans_are_fixed(self) -> Self:
        if self.sampling < 1 and self.steps is None:
            raise ValueError("A plan with sampling is priced in advance. Set training.steps too.")
        return self

    def over(self, recipe: Recipe) -> Recipe:
        chosen = {field.name: getattr(self, field.name) for field in fields(Recipe)}
        return replace(recipe, **{key: value for key, value in chosen.items() if value is not None})
