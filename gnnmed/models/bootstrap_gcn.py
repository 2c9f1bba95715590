"""An ensemble of population models, each of which lacks some of the edges."""

from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor

from gnnmed.graphs.base import Layout
from gnnmed.layers.population import Pair
from gnnmed.models.base import Model, architectures
from gnnmed.models.population import MOST_GROUPS, Population, PopulationModel
from gnnmed.sections.training import Recipe
from gnnmed.uncertainty.ensemble import Ensemble


@architectures.register
class BootstrapGCN(Population):
    """Bootstrapped GCNs (Anirudh and Thiagarajan 2019): an ensemble on thinned populations."""

    kind: str = "bootstrap_gcn"
    members: int = Field(3, ge=2, le=32)
    thinning: float = Field(0.3, ge=0, lt=1)
    """The share of the edges that each member lacks."""

    def build(self, layout: Layout, outputs: int) -> Model:
        members = [ThinnedModel(self, layout, outputs) for _ in range(self.members)]
        ensemble = Ensemble(list(members), bagged=False)
        for member in members:
            member.kept.copy_(torch.rand(member.kept.shape) >= self.thinning)
        for member in members[1:]:  # One bank serves all, and is sent once.
            del member.bank
            vars(member)["bank"] = members[0].bank
        return ensemble

    def recipe(self, layout: Layout, signal: float) -> Recipe:
        """The members share one clip, and their mean has as much noise as one model alone."""
        recipe = super().recipe(layout, signal)
        return replace(recipe, clip=recipe.clip * self.members**0.5)


class ThinnedModel(PopulationModel):
    kept: Tensor
    """Whether a group keeps its edge to a node of the bank."""

    def __init__(self, options: BootstrapGCN, layout: Layout, outputs: int) -> None:
        super().__init__(options, layout, outputs)
        self.register_buffer("kept", torch.ones(len(self.phenotypes.cells), MOST_GROUPS))

    def affinity(self, phenotypes: Pair) -> Pair:
        kept = self.kept[:, torch.arange(len(phenotypes.bank)) % MOST_GROUPS]
        masks = phenotypes.map(lambda rows: self.phenotypes.membership(rows) @ kept)
        whole = super().affinity(phenotypes)
        return Pair(whole.cases * masks.cases, whole.bank * masks.bank)
