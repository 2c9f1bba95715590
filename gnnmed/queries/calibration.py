"""A histogram of nonconformity, from which conformal sets get their threshold."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from gnnmed.chunks import Chunk
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Query, Total
from gnnmed.study import Study
from gnnmed.tasks.histograms import Array, bumps, counts_of, range_noise, settled
from gnnmed.uncertainty.conformal import scores

_BINS = 40


class Calibration(Query):
    name = "calibration"

    @classmethod
    def claim(cls, study: Study) -> Claim:
        return Claim("A histogram of how well the model fits, to size its sets", ("calibration",))

    @property
    def size(self) -> int:
        return self.network.threshold.numel() * _BINS

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        misfit, weights = scores(self.network, chunk)
        return [chunk.sum(weights @ bumps(misfit, _BINS))]

    def read(self, total: Total) -> Tensor:
        counts = settled(counts_of(total.values.view(-1, _BINS).numpy()))
        thresholds = [self._threshold(each, total.noise) for each in counts]
        return torch.tensor(thresholds).view_as(self.network.threshold)

    def _threshold(self, counts: Array, noise: float) -> float:
        """The score with coverage × (n + 1) patients below it, and a margin for the noise."""
        options = self.study.uncertainty
        surplus = np.triu(np.ones((_BINS, _BINS + 1)), 1) - options.coverage
        margin = ndtri(options.assurance) * noise * range_noise(surplus)
        spare = counts @ surplus - options.coverage - margin
        if spare[-1] <= 0 or spare[0] >= 0:
            return 1.0
        at = np.flatnonzero(spare < 0)[-1]
        return float(at + spare[at] / (spare[at] - spare[at + 1])) / _BINS
