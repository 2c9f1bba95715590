"""What is typical of the target, such as its mean or its rate, for a model to start from."""

from collections.abc import Mapping

from torch import Tensor

from gnnmed.chunks import Chunk
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Groundwork, Total
from gnnmed.study import Study


class Prior(Groundwork):
    name = "prior"

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        if not len(study.target.first_prior()) or study.start:
            return None
        return Claim("How the target is distributed among training patients", ("train",), 0.04)

    @property
    def size(self) -> int:
        return self.study.target.summary(self.study.target.blank()[None]).shape[1]

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        labelled = chunk.graphs.labelled[:, None].float()
        rows = self.study.target.summary(chunk.graphs.y) * labelled
        return [chunk.sum(rows) / chunk.sum(labelled).clamp(min=1)]

    def apply(self, total: Total) -> None:
        self.network.prior.copy_(self.study.target.prior(total.values, total.noise))
