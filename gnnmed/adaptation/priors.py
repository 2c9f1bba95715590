"""Label shift: a site's own mix of classes, as an offset to the model's logits."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from gnnmed.adaptation.figures import Correction, Memory
from gnnmed.adaptation.profiles import read_profile
from gnnmed.adaptation.summaries import class_shares, label_width

if TYPE_CHECKING:
    from gnnmed.study import Study

_ROUNDS = 200


class Priors(nn.Module):
    typical: Tensor
    """The consortium's mean label code."""
    case_mix: Tensor
    """The share of the labels' variance that lies between sites. All of it, until measured."""

    def __init__(self, study: "Study") -> None:
        super().__init__()
        self._task, self._corrects = study.target, study.adaptation.labels
        self.register_buffer("typical", torch.zeros(label_width(study.target)))
        self.register_buffer("case_mix", torch.tensor(1.0))

    def correction(self, memory: Memory) -> Correction:
        """From a site's noised labels, drawn towards the consortium's as far as they are noise."""
        if not self._corrects or "site_profile" not in memory:
            return {}
        labels, _ = read_profile(self._task, memory["site_profile"])
        if labels.number <= max(2 * labels.number_noise**0.5, 0.5):
            return {}
        between = float(self.case_mix.clamp(0, 1) * (1 - self.typical.square().sum()).clamp(min=0))
        weight = between / (between + labels.error(self.typical) + 1e-12)
        return self._offset(class_shares(self.typical.lerp(labels.mean.float(), weight)))

    def estimate(self, chances: Tensor) -> Correction:
        """From the model's own probabilities, [patients, classes] (Saerens et al. 2002).

        A Dirichlet prior as wide as the consortium's case mix keeps a weak model from running off.
        """
        typical = shares = class_shares(self.typical)
        strength = 1 / float(self.case_mix.clamp(1e-3, 0.5)) - 1
        for _ in range(_ROUNDS):
            counts = nn.functional.normalize(chances * shares / typical, p=1).sum(0)
            shares = (counts + strength * typical) / (len(chances) + strength)
        return self._offset(shares)

    def _offset(self, shares: Tensor) -> Correction:
        offset = (shares / class_shares(self.typical)).log()
        return {"offset": offset.diff() if self._task.outputs == 1 else offset}
