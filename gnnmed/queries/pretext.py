"""A round of pre-training, which reads no label."""

from dataclasses import replace

from torch import Tensor

from gnnmed.pyg import Data
from gnnmed.queries.base import Claim
from gnnmed.queries.gradient import Gradient
from gnnmed.study import Study


class PretextGradient(Gradient):
    name = "pretraining"

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        claim = super().claim(study)
        if claim is None or study.pretraining is None:
            return None
        purpose = "Updates to the model's weights from graphs alone, labelled or not"
        return replace(claim, purpose=purpose, share=study.pretraining.share)

    def loss(self, graphs: Data) -> Tensor:
        assert self.network.pretext
        return self.network.pretext(self.network.model, graphs)
