"""A histogram of nonconformity, from which conformal sets get their threshold."""

from collections.abc import Mapping

import torch
from torch import Tensor

from gnnmed.chunks import Chunk
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Query, Total
from gnnmed.study import Study
from gnnmed.tasks.measures import one_hot_bins

_BINS = 20


class Calibration(Query):
    name = "calibration"
    size = _BINS

    @classmethod
    def claim(cls, study: Study) -> Claim:
        return Claim("A histogram of how well the model fits, to size its sets", ("calibration",))

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        outputs, _ = self.network.eval()(chunk.graphs)
        bins = one_hot_bins(self.study.target.nonconformity(outputs, chunk.graphs), _BINS)
        return [chunk.mean(bins * chunk.graphs.labelled[:, None])]

    def read(self, total: Total) -> Tensor:
        """The quantile that split conformal prediction asks for, linear within its bin."""
        below = torch.cat([torch.zeros(1), total.values.cumsum(0)])
        wanted = self.study.uncertainty.coverage * (below[-1] + 1)
        if wanted >= below[-1] or wanted <= 0:
            return torch.tensor(1.0)
        at = int((below < wanted).nonzero().max())
        return (at + (wanted - below[at]) / (below[at + 1] - below[at])) / _BINS
