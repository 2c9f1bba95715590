"""The tables of a study that say how its finished model is calibrated, tested and explained."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Literal

import torch
from pydantic import Field
from torch import nn

from gnnmed.errors import nearest
from gnnmed.explanations.attention import NO_ATTENTION, attention_layers
from gnnmed.options import Options
from gnnmed.sections.variables import Variable
from gnnmed.tasks.base import Task

Method = Literal["integrated_gradients", "grad_cam", "attention", "gnnexplainer"]


class Uncertainty(Options):
    coverage: float = Field(0.9, gt=0, lt=1)
    """How often a conformal set should hold the true label."""
    assurance: float = Field(0.65, ge=0.5, lt=1)
    """The chance that the noised threshold is as cautious as the exact one would be."""
    classwise: bool = False
    """Give each class its own threshold, so that the coverage holds for each."""
    local: bool = False
    """In a simulation, let each site size its sets on its own calibration patients."""
    temperature: bool = True
    ensemble: int = Field(1, ge=1, le=32)
    """How many models to train side by side, on the one budget."""
    passes: int = Field(20, ge=2, le=1000)
    """Of Monte Carlo dropout, for a model that has dropout."""
    refer_below: float | None = Field(None, gt=0, le=1)
    """Refer a case whose likeliest class is less likely than this, whatever its set holds."""
    unfamiliar: bool = True
    """Flag cases whose features lie far from those of the training patients."""

    def check(self, task: Task) -> None:
        if self.classwise and not task.strata:
            raise ValueError("uncertainty.classwise needs a target with one class for each case.")


class Evaluation(Options):
    by_site: bool = True
    subgroups: list[str] = Field([], max_length=8)
    """Names from `[variables]`."""
    cuts: dict[str, list[float]] = {}
    """Where to divide a variable that is a number. By default, in the middle of its range."""

    def check(self, variables: Mapping[str, Variable]) -> None:
        if len(set(self.subgroups)) < len(self.subgroups):
            raise ValueError("evaluation.subgroups names a variable twice.")
        for name in self.subgroups:
            if name not in variables:
                raise ValueError(
                    f'evaluation.subgroups names "{name}", which is not declared. Add '
                    f"[variables.{name}] with its categories or range. {nearest(name, variables)}"
                )
        for name, cuts in self.cuts.items():
            span = variables[name].range if name in self.subgroups else None
            if span is None:
                raise ValueError(f'evaluation.cuts: "{name}" is not a subgroup that has a range.')
            if not cuts or any(low >= high for low, high in pairwise([span[0], *cuts, span[1]])):
                raise ValueError(f"evaluation.cuts.{name} must rise, inside the variable's range.")

    def edges(self, name: str, variable: Variable) -> list[float]:
        """The lowest value, as a case carries it, of each subgroup but the first."""
        if variable.range is None:
            return [at + 0.5 for at in range(len(variable.categories or []) - 1)]
        return self.cuts.get(name, [sum(variable.range) / 2])

    def names(self, name: str, variable: Variable) -> list[str]:
        if variable.categories:
            return variable.categories
        cuts = self.edges(name, variable)
        between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
        return [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} or more"]


class Explanation(Options):
    group: bool = True
    """Release a map for all test patients together, where their graphs have the same nodes."""
    method: Method = "integrated_gradients"
    share: float = Field(0.3, ge=0.05, le=0.5)
    """Of the test part's budget."""

    def check(self, build: Callable[[], nn.Module]) -> None:
        if self.group and self.method == "attention":
            with torch.random.fork_rng(devices=[]):
                if not attention_layers(build()):
                    raise ValueError(f"explanation.method: {NO_ATTENTION}")
