"""The centre and the spread of the features over all sites.

A patient gives their features and a constant, clipped together. Dividing one total by the other
makes a weighted mean, so clipping gives unusual patients less weight but does not shrink the mean.
"""

import math
from collections.abc import Mapping

from torch import Tensor

from gnnmed.chunks import Chunk
from gnnmed.denoising import denoise_features
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Query, Total
from gnnmed.study import Study

_ANCHOR = 0.3


class _Mean(Query):
    prepared = False

    @property
    def size(self) -> int:
        return self.network.centre.numel() + 1

    def _vectors(self, chunk: Chunk, x: Tensor) -> Vectors:
        layout = self.network.layout
        if layout.dense:
            rows = chunk.mean(x.mean(2) if layout.steps else x)
        else:
            rows = x.mean(0, keepdim=True)
        return [rows / math.sqrt(self.size - 1), rows.new_full((len(rows),), _ANCHOR)]

    def _mean(self, total: Total) -> tuple[Tensor, float]:
        """The mean, and the standard deviation of the noise in each of its values."""
        weight = max(float(total.values[-1]), 2 * total.noise, _ANCHOR / 100) / _ANCHOR
        scale = math.sqrt(self.size - 1) / weight
        return total.values[:-1].view_as(self.network.centre) * scale, total.noise * scale


class Centre(_Mean):
    name = "centre"

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        if study.graph.scaling == "none" or study.start:
            return None
        return Claim("The mean of each graph feature", ("train",), share=0.08)

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        return self._vectors(chunk, chunk.graphs.x)

    def read(self, total: Total) -> Tensor:
        return denoise_features(*self._mean(total), self.network.layout)


class Spread(_Mean):
    name = "spread"

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        if study.graph.scaling != "standardise" or study.start:
            return None
        return Claim("The spread of each graph feature", ("train",), share=0.05)

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        return self._vectors(chunk, self.network.standardise(chunk.graphs.x).abs())

    def read(self, total: Total) -> Tensor:
        """Standard deviations from mean distances, drawn together as far as they are noise."""
        distance, noise = self._mean(total)
        typical = distance.mean().clamp(min=max(noise / distance.numel() ** 0.5, 1e-6))
        trust = (1 - noise**2 / distance.var(correction=0).clamp(min=1e-12)).clamp(min=0)
        spread = typical.lerp(distance, trust).clamp(min=typical / 10) * math.sqrt(math.pi / 2)
        spread[:, list(self.network.layout.indicators)] = 1
        return spread
