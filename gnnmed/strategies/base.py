"""What every strategy provides. A strategy sees noised sums only, and so cannot weaken privacy.

An update is a change of weights divided by minus the learning rate and multiplied by the site's
patients. After one step it is the sum of their clipped gradients.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from gnnmed.registry import Kind, Registry
from gnnmed.sections.training import Recipe


class Updates(NamedTuple):
    """What the coordinator has from one round."""

    total: Tensor
    by_site: Mapping[str, Tensor]
    """Empty unless the strategy needs single updates."""
    noise: float
    """The standard deviation of the noise in each value of the total."""
    patients: Mapping[str, float]
    """Each site's noised count, by its own word. Empty unless the strategy needs single updates."""


Combine = Callable[[Updates], Tensor]


class LocalStep(NamedTuple):
    """Where a site stands before one of its own steps."""

    drift: Tensor
    """Its weights less those that the round began with."""
    rate: float
    lag: Tensor | float
    """The consortium's mean gradient in the last round less the site's own, if it `remembers`."""


class Strategy(Kind):
    """The `[strategy]` table of a study."""

    needs: ClassVar[Literal["totals", "updates"]] = "totals"
    """Single updates travel unmasked, and so are refused under shared noise."""
    remembers: ClassVar[bool] = False
    """Whether a site keeps its mean noised gradient for the next round."""

    def local_steps(self, *, shared: bool) -> int:
        """The default of `training.local_steps`. Under shared noise a round is one step."""
        return 1

    def check(self, local_steps: int) -> None:
        """Raise a `ValueError` for a number of local steps that makes no sense here."""

    def correction(self, step: LocalStep) -> Tensor | float:
        """What a site adds to its mean gradient."""
        return 0.0

    def combine(self, updates: Updates) -> Tensor:
        """The total of the sites' updates, or what stands for it."""
        return updates.total

    def combiner(self) -> Combine:
        """What combines every round of one study. Override it to keep something between rounds."""
        return self.combine

    def optimiser(self, weights: Iterable[Tensor], recipe: Recipe) -> torch.optim.Optimizer:
        """The coordinator's optimiser. Its gradient is the combined update for each patient."""
        rate, decay = recipe.learning_rate, recipe.weight_decay
        if recipe.optimiser == "adam":
            return torch.optim.AdamW(weights, rate, weight_decay=decay)
        return torch.optim.SGD(weights, rate, recipe.momentum, weight_decay=decay)


strategies: Registry[Strategy] = Registry("gnnmed.strategies", default="fedsgd", base=Strategy)
