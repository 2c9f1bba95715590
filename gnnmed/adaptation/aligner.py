"""Terms in the loss that make a model's states alike at all sites, one patient at a time.

Moment alignment lowers ‖m_site − m‖², with m the mean of a map φ of the states. Its gradient is
that of 2·(m_site − m)·φ, so once the means are noised constants no patient touches another. φ is
the first and second moments for CORAL (Sun and Saenko 2016), and random Fourier features of a
Gaussian kernel for MMD.

The adversary (Ganin et al. 2016) guesses the bits of a public code of the site's name, and so has
the same size for any roster. The model gets its gradient reversed.
"""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.adaptation.figures import Correction, Memory, read_figure, trust
from gnnmed.adaptation.options import has_inner_states
from gnnmed.adaptation.states import graph_means, node_states, squashed
from gnnmed.models.base import Model
from gnnmed.pyg import Data
from gnnmed.sketches import signs

if TYPE_CHECKING:
    from gnnmed.study import Study

_INNER, _MOST_OUTPUTS, _WAVES, _BITS = 12, 8, 16, 16
_DECAY = 0.3


class _Aligner(nn.Module):
    def __init__(self, study: "Study", model: Model) -> None:
        super().__init__()
        self.layout, self.options = study.layout, study.adaptation
        self._inner = _INNER * has_inner_states(model.members[0])
        self._outputs = min(study.target.outputs, _MOST_OUTPUTS)
        self.width = self._inner + self._outputs

    def graph_states(self, graphs: Data, outputs: Tensor, seen: list[Tensor]) -> Tensor:
        """[cases, width], of norm below one: the outputs, and what the last layer was given."""
        parts = [squashed(graph_means(self.layout, graphs, outputs), self._outputs)]
        if self._inner:
            inner = graph_means(self.layout, graphs, seen[-1] if seen else outputs)
            parts.append(squashed(inner, self._inner))
        return torch.cat(parts, dim=1) / math.sqrt(len(parts))

    def correction(self, memory: Memory) -> Correction:
        return {}


class Moments(_Aligner):
    typical: Tensor
    """The consortium's mean of φ."""

    def __init__(self, study: "Study", model: Model) -> None:
        super().__init__(study, model)
        self.register_buffer("typical", torch.zeros(self._map(torch.zeros(1, self.width)).shape[1]))

    def _map(self, states: Tensor) -> Tensor:
        if self.options.states == "coral":
            products = (states[:, :, None] * states[:, None]).flatten(1)
            return torch.cat([states, products], dim=1) / math.sqrt(2)
        # A sum of signs is near enough to normal. The kernel's width is 2/3 of the states' range.
        waves = signs("waves", self.width * _WAVES * 9).view(self.width, _WAVES, 9).sum(2) / 2
        angles = states @ waves.to(states)
        return torch.cat([angles.cos(), angles.sin()], dim=1) / math.sqrt(_WAVES)

    def moments(self, graphs: Data, outputs: Tensor, seen: list[Tensor]) -> Tensor:
        return self._map(self.graph_states(graphs, outputs, seen))

    def correction(self, memory: Memory) -> Correction:
        if "site_states" not in memory:
            return {}
        own = read_figure(memory["site_states"])
        gap = own.mean - self.typical
        variance = own.noise**2 + own.doubt**2 * float(self.typical.square().mean())
        return {"gap": gap * trust(gap, variance)}

    def forward(
        self, graphs: Data, outputs: Tensor, seen: list[Tensor], site: str, gap: Tensor | None
    ) -> Tensor | float:
        if gap is None:
            return 0.0
        return 2 * self.options.weight * self.moments(graphs, outputs, seen) @ gap


class Adversary(_Aligner):
    def __init__(self, study: "Study", model: Model) -> None:
        super().__init__(study, model)
        self.guess = nn.Linear(self.width, _BITS)
        for weights in self.guess.parameters():
            nn.init.zeros_(weights)

    def forward(
        self, graphs: Data, outputs: Tensor, seen: list[Tensor], site: str, gap: Tensor | None
    ) -> Tensor:
        nodes = None
        if self.options.states == "node_adversarial":
            nodes = node_states(self.layout, graphs, seen)
        if nodes is None:
            states = self.graph_states(graphs, outputs, seen)
        else:
            states = squashed(nodes, self.width)
        still = states.detach()
        guesses = self.guess(still - self.options.weight * (states - still))
        losses = functional.softplus(-guesses * signs(f"site {site}", _BITS).to(guesses))
        # Left free, the adversary's weights wind up and the game between the two never settles.
        units = torch.eye(self.width).expand(len(graphs.labelled), -1, -1)
        decay = (self.guess(units) - self.guess(0 * units)).square().sum(1).mean(1)
        return graph_means(self.layout, graphs, losses).mean(1) + _DECAY / 2 * decay


ALIGNERS: dict[str, type[Moments | Adversary]] = {
    "mmd": Moments,
    "coral": Moments,
    "adversarial": Adversary,
    "node_adversarial": Adversary,
}
