"""Temperature scaling (Guo et al. 2017), from one private sum.

At the best temperature the loss has no slope along the logits. Each patient gives that slope, per
unit length of their logits, at a ladder of temperatures. For two classes it is their confidence,
less one if the call is right: it is bounded, so clipping does not favour the confident.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from gnnmed.chunks import Chunk
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Query, Total
from gnnmed.study import Study

_LADDER = np.log(2) * np.arange(-4.0, 5.0)
"""Logarithms of the factors that the logits are multiplied by."""
_LEVEL, _RISE = 0.9, 2.0
"""The weights of the slope as it stands, and of its rises from rung to rung, which are small."""
_SLOPE_VARIANCE = 0.2
_PRIOR = 0.6
"""The standard deviation of the logarithm of the temperature, before the patients are heard."""


class Temperature(Query):
    name = "temperature"
    size = len(_LADDER)

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        if not (study.uncertainty.temperature and study.target.tempered):
            return None
        return Claim("Whether the model is too sure of itself", ("calibration",), share=0.25)

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        outputs, _ = self.network.eval()(chunk.graphs)
        slopes = torch.stack([self._slope(outputs, chunk, np.exp(rung)) for rung in _LADDER], 1)
        level = slopes[:, len(_LADDER) // 2, None]
        both = torch.cat([level * _LEVEL, slopes.diff(dim=1) * _RISE], dim=1)
        return [chunk.mean(both * chunk.graphs.labelled[:, None])]

    def _slope(self, outputs: Tensor, chunk: Chunk, factor: float) -> Tensor:
        with torch.enable_grad():
            scaled = (outputs * factor).requires_grad_()
            (gradient,) = torch.autograd.grad(
                self.study.target.loss(scaled, chunk.graphs).sum(), scaled
            )
        along = (gradient * outputs).sum(-1) / outputs.norm(dim=-1).clamp(min=1e-12)
        if self.network.layout.per_node:
            return along.new_zeros(chunk.cases).index_add(0, chunk.graphs.batch, along)
        return along.reshape(chunk.cases, -1).sum(1)

    def read(self, total: Total, patients: float) -> float:
        """The posterior mean, which stays near one when `patients` are few or the noise is loud."""
        values = total.values.numpy()
        slopes = np.append(0, (values[1:].clip(0) / _RISE).cumsum())
        slopes += values[0] / _LEVEL - slopes[len(_LADDER) // 2]
        factors = np.linspace(_LADDER[0], _LADDER[-1], 801)
        variance = _SLOPE_VARIANCE * patients + total.noise**2 * (_LEVEL**-2 + _RISE**-2)
        surprise = np.interp(factors, _LADDER, slopes) ** 2 / variance + (factors / _PRIOR) ** 2
        belief = np.exp((surprise.min() - surprise) / 2)
        return float(np.exp(-(factors @ belief) / belief.sum()))
