"""How well the finished model does on the test patients."""

from collections.abc import Mapping

from torch import Tensor

from gnnmed.chunks import Chunk
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Query, Total
from gnnmed.study import Study


class Evaluation(Query):
    name = "evaluation"

    @classmethod
    def claim(cls, study: Study) -> Claim:
        return Claim("Histograms of the model's results on test patients", ("test",))

    @property
    def size(self) -> int:
        return self.study.target.tally_size

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        outputs, _ = self.network.eval()(chunk.graphs)
        tally = self.study.target.tally(outputs, chunk.graphs, self.network.threshold)
        return [chunk.mean(tally * chunk.graphs.labelled[:, None])]

    def read(self, total: Total) -> dict[str, float | None]:
        return self.study.target.read(total.values)
