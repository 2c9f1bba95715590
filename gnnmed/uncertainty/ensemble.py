"""Several models side by side, trained on one budget (Lakshminarayanan et al. 2017).

Each has its own loss, and a patient's gradients for all of them are clipped as one vector. The
members differ by their first weights and by the noise that each receives, which averages out in
their mean. With privacy off there is no noise, so each member gets its own half of the cases.
"""

import torch
from torch import Tensor, nn

from gnnmed.models.base import Model
from gnnmed.pyg import Data

_PRIME = 2_147_483_647


class Ensemble(Model):
    def __init__(self, members: list[Model], *, bagged: bool) -> None:
        super().__init__()
        self.each, self._bagged = nn.ModuleList(members), bagged
        for promise in ("batched", "stateless", "divisible"):
            setattr(self, promise, getattr(members[0], promise))
        for member in members[1:]:  # The first prepares the graphs for all.
            for own, first in zip(member.buffers(), members[0].buffers(), strict=True):
                own.copy_(first)

    @property
    def members(self) -> list[Model]:
        """A model that is an ensemble itself brings all its own."""
        return [member for model in self._models for member in model.members]

    @property
    def _models(self) -> list[Model]:
        return [model for model in self.each if isinstance(model, Model)]

    def tune(self, *, signal: float, centre: Tensor) -> None:
        for model in self._models:
            model.tune(signal=signal, centre=centre)

    def prepare(self, graphs: Data) -> Data:
        if self._bagged:
            graphs.bag = _halves(graphs.x, len(self.members))
        return self._models[0].prepare(graphs)

    def forward(self, graphs: Data) -> Tensor:
        results = [member(graphs) for member in self.members]
        return torch.stack([r[0] if isinstance(r, tuple) else r for r in results]).mean(0)


def _halves(x: Tensor, members: int) -> Tensor:
    """[cases, members] weights of nothing or double, from a hash of each case's own features."""
    key = x.detach().float().flatten(1).contiguous().view(torch.int32).sum(1) % _PRIME
    weights = []
    for _ in range(members):
        key = (key * key + 48_271) % _PRIME
        weights.append(2.0 * (key >> 15 & 1))
    return torch.stack(weights, dim=1)
