"""The `[adaptation]` table of a study."""

from typing import TYPE_CHECKING, Literal

import torch
from pydantic import Field, field_validator

from gnnmed.errors import nearest
from gnnmed.options import Options
from gnnmed.tasks.classes import Classes

if TYPE_CHECKING:
    from gnnmed.study import Study


class Adaptation(Options):
    features: Literal["none", "mean", "combat"] = "none"
    """How each site's features are harmonised before the model sees them."""
    covariates: list[str] = []
    """Variables, or the target's column, whose effects harmonisation must preserve."""
    states: Literal["none", "mmd", "coral", "adversarial", "node_adversarial"] = "none"
    """How training makes the model's inner states alike at all sites."""
    weight: float = Field(0.3, gt=0, le=100)
    """Of that term in the loss."""
    labels: bool = False
    """Correct for each site's own mix of classes."""
    local: Literal["auto", "none", "new", "all"] = "auto"
    """The sites that adapt the finished model to their own unlabelled records, at no cost."""
    share: float = Field(0.15, ge=0.001, le=0.6)
    """Of the training budget, for all the site figures that these methods need."""
    profile: float = Field(0.03, ge=0, le=0.2)
    """Of the training budget, for how far each site lies from the rest. Zero turns it off."""

    @field_validator("profile")
    @classmethod
    def _is_usable(cls, share: float) -> float:
        if 0 < share < 0.001:
            raise ValueError("A share under 0.001 would be all noise. Use 0 to turn it off.")
        return share

    def share_of(self, figure: str) -> float:
        """One figure's part of `share`, which is zero if no method needs it."""
        needs = {
            "means": 3 * (self.features != "none"),
            "effects": 1 * bool(self.covariates),
            "spreads": 1 * (self.features == "combat"),
            "states": 2 * (self.states in ("mmd", "coral")),
            "labels": 2 * self.labels,
        }
        return self.share * needs[figure] / max(sum(needs.values()), 1)

    def check(self, study: "Study") -> None:
        """Raise a `ValueError` for a method that the rest of the study rules out."""
        if self.features != "none" and study.graph.scaling == "none":
            raise ValueError(
                "adaptation.features moves each site to the consortium's centre, and there is "
                'none. Set graph.scaling = "centre".'
            )
        if self.covariates and self.features == "none":
            raise ValueError(
                'adaptation.covariates needs adaptation.features = "combat" or "mean".'
            )
        known = [*study.variables, *study.target.columns]
        for name in self.covariates:
            if name not in known:
                raise ValueError(
                    f'adaptation.covariates names "{name}". Declare it as [variables.{name}], '
                    f"with its range or categories. {nearest(name, known)}"
                )
        if self.labels and (not isinstance(study.target, Classes) or study.target.weights):
            raise ValueError("adaptation.labels needs a target of unweighted classes. Remove it.")
        if self.states == "node_adversarial" and not _has_node_states(study):
            raise ValueError(
                f'model.kind = "{study.model.kind}" has no node states to align. Choose a model '
                'such as "gcn", or set adaptation.states = "adversarial".'
            )


def has_inner_states(model: torch.nn.Module) -> bool:
    """Whether any weights come before those of the last layer."""
    return sum(bool(list(layer.parameters(recurse=False))) for layer in model.modules()) > 1


def _has_node_states(study: "Study") -> bool:
    with torch.random.fork_rng(devices=[]):
        return has_inner_states(study.model.build(study.layout, study.target.outputs))
