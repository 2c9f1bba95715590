"""The part of a network that differs from site to site.

Its persistent state is the consortium's, and travels with the weights. A site's own correction is
a function of that state and of the site's noised figures, so the site and the coordinator each
work it out, and no site learns another's.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from gnnmed.adaptation.aligner import ALIGNERS
from gnnmed.adaptation.figures import Correction, Memory
from gnnmed.adaptation.harmoniser import Harmoniser
from gnnmed.adaptation.priors import Priors
from gnnmed.adaptation.states import linear_inputs
from gnnmed.models.base import Model
from gnnmed.pyg import Data

if TYPE_CHECKING:
    from gnnmed.study import Study

ANY_SITE = ""
"""In `known`: the correction of a model that one site has made its own."""
_FIGURES = ("site_profile", "site_means", "site_spreads")
_PARTS = ("shift", "scale", "offset", "gap")

Forward = Callable[[], tuple[Tensor, Tensor | float]]


class SiteLayer(nn.Module):
    shift: Tensor | None
    scale: Tensor | None
    offset: Tensor | None
    gap: Tensor | None
    lost: Tensor
    """For each figure, whether its round was lost. The sites that did answer must ignore it."""

    def __init__(self, study: "Study", model: Model) -> None:
        super().__init__()
        self.study, self.name = study, ""
        self.known: dict[str, Correction] = {}
        """The correction of each site that trained, or that has adapted the model since."""
        self.harmoniser, self.priors = Harmoniser(study), Priors(study)
        aligner = ALIGNERS.get(study.adaptation.states)
        self.aligner = aligner(study, model) if aligner else None
        self.register_buffer("lost", torch.zeros(len(_FIGURES), dtype=torch.bool))
        for part in _PARTS:
            self.register_buffer(part, None, persistent=False)
        self.memory: Memory = {}
        self._settled_for: list[Tensor] | None = None

    @property
    def trains(self) -> bool:
        return self.name not in self.study.consortium.test_only

    def lose(self, figure: str) -> None:
        self.lost[_FIGURES.index(figure)] = True

    def received(self, figure: str) -> bool:
        return figure not in _FIGURES or not self.lost[_FIGURES.index(figure)]

    def correction(self, memory: Memory) -> Correction:
        memory = {figure: stored for figure, stored in memory.items() if self.received(figure)}
        found = self.harmoniser.correction(memory)
        if self.trains:  # Or the labels of its test patients would shape their own predictions.
            found |= self.priors.correction(memory)
        return found | (self.aligner.correction(memory) if self.aligner else {})

    def use(self, name: str, correction: Correction) -> None:
        self.name, self._settled_for = name, None
        for part in _PARTS:
            setattr(self, part, correction.get(part))

    def settle(self, name: str, memory: Memory) -> None:
        """Become a site that remembers `memory`, all of which carries its whole noise."""
        self.memory = {key: memory[key] for key in sorted(memory) if key.startswith("site_")}
        state = [value for key, value in self.state_dict().items() if ".guess." not in key]
        inputs, before = [*self.memory.values(), *state], self._settled_for or []
        same = len(before) == len(inputs) and all(map(torch.equal, before, inputs))
        if name != self.name or not same:
            self.name = name
            self.use(name, self.correction(self.memory))
            self._settled_for = [value.clone() for value in inputs]

    def harmonise(self, graphs: Data) -> Tensor:
        """The features of graphs that are standardised already."""
        return graphs.x if self.shift is None else self.harmoniser(graphs, self.shift, self.scale)

    def aligned(
        self, model: nn.Module, graphs: Data, forward: Forward
    ) -> tuple[Tensor, Tensor | float]:
        """`forward`, whose penalty has the term that aligns the sites while the model trains."""
        if self.aligner is None or not self.training:
            return forward()
        with linear_inputs(model) as seen:
            outputs, penalty = forward()
        return outputs, penalty + self.aligner(graphs, outputs, seen, self.name, self.gap)
