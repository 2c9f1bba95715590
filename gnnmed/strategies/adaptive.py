"""FedAvg with a rate for each weight at the coordinator (Reddi et al. 2021).

With Δ the mean change of weights: m ← β₁·m + (1 − β₁)·Δ, and w ← w + η·m / (√v + τ).
"""

from collections.abc import Iterable
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from gnnmed.sections.training import Recipe
from gnnmed.strategies.averaging import FedAvg
from gnnmed.strategies.base import strategies


@strategies.register
class FedAdam(FedAvg):
    kind: str = "fedadam"
    eta: float | None = Field(None, gt=0)
    """By default such that the rounds together go about as far as FedAvg's."""
    tau: float | None = Field(None, gt=0)
    """By default the first round's largest change."""
    beta_1: float = Field(0.5, ge=0, lt=1)
    """Lower than is usual, since a private study has few rounds."""
    beta_2: float = Field(0.99, ge=0, lt=1)

    def second_moment(self, v: Tensor, squared: Tensor) -> Tensor:
        return v.lerp(squared, 1 - self.beta_2)

    def optimiser(self, weights: Iterable[Tensor], recipe: Recipe) -> torch.optim.Optimizer:
        return _Adaptive(weights, self, recipe)


@strategies.register
class FedYogi(FedAdam):
    kind: str = "fedyogi"

    def second_moment(self, v: Tensor, squared: Tensor) -> Tensor:
        return v - (1 - self.beta_2) * squared * (v - squared).sign()


class _Adaptive(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], options: FedAdam, recipe: Recipe) -> None:
        super().__init__(weights, {})
        self._options, self._recipe = options, recipe
        self._eta, self._tau = options.eta, options.tau

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        options, recipe, weights = self._options, self._recipe, self.param_groups[0]["params"]
        rate = recipe.learning_rate
        changes = [-rate * (w.grad + recipe.weight_decay * w) for w in weights]
        sizes = torch.cat([change.flatten() for change in changes]).abs() + 1e-12
        if recipe.optimiser == "adam":  # Its rate is a length, whatever the gradient's size.
            self._eta, self._tau = self._eta or rate, self._tau or float(sizes.mean()) / 10
        self._tau = self._tau or float(sizes.max())
        self._eta = self._eta or self._tau * _gain(options.beta_1, recipe)
        for w, change in zip(weights, changes, strict=True):
            state = self.state[w]
            m, v = state.get("m", torch.zeros_like(w)), state.get("v", torch.zeros_like(w))
            state["m"] = m.lerp(change, 1 - options.beta_1)
            state["v"] = options.second_moment(v, change.square())
            w += self._eta * state["m"] / (state["v"].sqrt() + self._tau)


def _gain(beta: float, recipe: Recipe) -> float:
    """Makes up for the slow start of m, and for the momentum that the recipe would have had."""
    lag = beta * (1 - beta**recipe.steps) / (1 - beta)
    return recipe.steps / (recipe.steps - lag) / (1 - recipe.momentum)
