"""How many labelled patients there are to train on."""

from collections.abc import Mapping

from torch import Tensor

from gnnmed.chunks import Chunk
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Query, Total
from gnnmed.study import Study


class Count(Query):
    name = "count"
    prepared = False
    size = 1

    @classmethod
    def claim(cls, study: Study) -> Claim:
        return Claim("The number of training patients", ("train",), share=0.01)

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        return [chunk.sum(chunk.graphs.labelled.float()).clamp(max=1)]

    def read(self, total: Total) -> float:
        """A divisor: never so small that noise alone could have set it."""
        return max(float(total.values), 2 * total.noise, 1.0)
