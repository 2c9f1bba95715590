"""How many labelled patients there are to train on."""

from collections.abc import Callable, Mapping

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
        alone = study.training.local_steps > 1  # A site's own steps are divided by its own count.
        apart = study.strategy.needs == "updates"
        purpose = "The number of training patients"
        return Claim(purpose, ("train",), share=0.01, by_site=apart, remembers=alone)

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        return [chunk.sum(chunk.graphs.labelled.float()).clamp(max=1)]

    def answer(
        self,
        private_sum: Callable[[], Tensor],
        arguments: Mapping[str, Tensor],
        memory: dict[str, Tensor],
    ) -> Tensor:
        count = private_sum()
        memory["patients"] = (memory.get("patients", count) + count) / 2  # It is asked in halves.
        return count

    def read(self, total: Total) -> float:
        """A divisor: never so small that noise alone could have set it."""
        return max(float(total.values), 2 * total.noise, 1.0)
