"""The usual distance of a patient from the centre, beyond which a case is flagged."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from gnnmed.chunks import Chunk
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Query, Total
from gnnmed.study import Study
from gnnmed.tasks.histograms import bumps, counts_of, quantiles, range_noise
from gnnmed.uncertainty.distance import distance

_BINS = 256
_TAIL = 0.2
_FENCE = 1.5
"""In spans between the two quantiles: for a normal variable, 3.4 standard deviations in all."""


class Familiarity(Query):
    name = "familiarity"
    prepared = False
    size = _BINS

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        if not study.uncertainty.unfamiliar:
            return None
        return Claim("A histogram of how unusual patients' features are", ("train",), share=0.01)

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        far = distance(self.network, chunk.graphs)
        return [chunk.mean(bumps(far / (1 + far), _BINS))]

    def read(self, total: Total) -> Tensor:
        """Tukey's fences on the logarithm. Zeros if the noise is as large as the tails."""
        counts = counts_of(total.values.numpy())
        if _TAIL * counts.sum() < max(1.5 * total.noise * float(range_noise(np.ones(_BINS))), 2):
            return torch.zeros(2)
        inner = quantiles(counts, np.array([_TAIL, 1 - _TAIL])).clip(1e-6, 1 - 1e-6)
        low, high = logit(inner)
        reach = _FENCE * (high - low)
        return torch.tensor([low - reach, high + reach]).clamp(max=50).exp().float()
