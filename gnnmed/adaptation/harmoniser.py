"""Removes a site's own mean and scale from the features, and keeps what covariates explain.

With u the standardised features and f what the covariates predict, u ← (u − f − γ) / δ + f.
A noised site figure is first drawn towards the consortium's, as far as it may be noise, so a site
too small for its budget is left as it is.
"""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from gnnmed.adaptation.combat import empirical_bayes
from gnnmed.adaptation.design import Design
from gnnmed.adaptation.figures import Correction, Figure, Memory, read_figure, trust
from gnnmed.adaptation.summaries import like_features
from gnnmed.denoising import LEAST_SIDE, denoise
from gnnmed.pyg import Data

if TYPE_CHECKING:
    from gnnmed.study import Study

SIDE = 0.3
"""The weight of each small part of a patient's vector beside the features."""
_SCALES = 0.2
"""How far a site's overall variance is expected to lie from the consortium's."""


class Harmoniser(nn.Module):
    typical: Tensor
    """The consortium's mean covariates."""
    effects: Tensor
    pooled: Tensor
    """Each feature's variance within sites."""
    detail: Tensor
    """How much of the pattern in `pooled` stood above the noise."""

    def __init__(self, study: "Study") -> None:
        super().__init__()
        self.layout, self.design = study.layout, Design(study)
        self.shape = (self.layout.nodes or 1, self.layout.features)
        self.width, self.scales = math.prod(self.shape), study.adaptation.features == "combat"
        if self.design.width:
            self.register_buffer("typical", torch.zeros(self.design.width))
            self.register_buffer("effects", torch.zeros(self.design.width, *self.shape))
        if self.scales:
            self.register_buffer("pooled", torch.ones(self.shape))
            self.register_buffer("detail", torch.tensor(0.0))

    def explained(self, graphs: Data, *, labels: bool = False) -> Tensor | float:
        """What the covariates add to the features."""
        if not self.design.width:
            return 0.0
        design, known = self.design(graphs, labels=labels)
        rows = torch.tensordot(design - known * self.typical, self.effects, 1)
        return like_features(self.layout, graphs, rows)

    def forward(self, graphs: Data, shift: Tensor, scale: Tensor | None) -> Tensor:
        x = graphs.x - like_features(self.layout, graphs, shift[None])
        if scale is None:
            return x
        explained = self.explained(graphs)
        return (x - explained) / like_features(self.layout, graphs, scale[None]) + explained

    def split(self, means: Figure) -> tuple[Tensor, Tensor, Tensor, float]:
        """A site's mean features, covariates, share of covariates known and mean square."""
        columns = self.design.width
        features, design, known, square = means.mean.split([self.width, columns, columns, 1])
        features = features.view(self.shape) * math.sqrt(self.width)
        known = (known * math.sqrt(columns) / SIDE).clamp(0, 1)
        return features, design / SIDE, known, float(square) / SIDE

    def covariate_means(self, means: Figure) -> Tensor:
        _, design, known, _ = self.split(means)
        return (design / known.clamp(min=max(2 * means.noise / SIDE, 1e-6))).clamp(-1, 1)

    def correction(self, memory: Memory) -> Correction:
        if "site_means" not in memory:
            return {}
        means = read_figure(memory["site_means"])
        shift, design, known, square = self.split(means)
        variance = max(square - float(shift.square().mean()), 0)
        if self.design.width:
            departure = design - known * self.typical
            departure = departure * trust(departure, (means.noise / SIDE) ** 2)
            shift = shift - torch.tensordot(departure, self.effects, 1)
        shift = self.denoised(shift, means.noise * math.sqrt(self.width))
        if not self.scales:
            return {"shift": shift * trust(shift, variance / max(means.patients - 1, 1e-6))}
        if "site_spreads" not in memory:
            return {"shift": shift}
        return self._combat(shift, read_figure(memory["site_spreads"]))

    def denoised(self, values: Tensor, noise: float) -> Tensor:
        if noise and self.layout.symmetric:
            values, noise = (values + values.T) / 2, noise / math.sqrt(2)
        large = noise and min(self.shape) >= LEAST_SIDE
        patterns = denoise(values, noise) if large else torch.zeros_like(values)
        return patterns.lerp(values, trust(values - patterns, noise**2))

    def variances(self, spreads: Figure) -> tuple[Tensor, float]:
        """The variance of each feature, and the noise in it."""
        scale = 2 * math.sqrt(self.width)
        return spreads.mean.view(self.shape) * scale, spreads.noise * scale

    def _combat(self, shift: Tensor, spreads: Figure) -> Correction:
        if spreads.patients < 2:
            return {}
        live = self.pooled > 1e-6 * self.pooled.max()
        distinct = live.triu() if self.layout.symmetric else live
        if not distinct.any():
            return {"shift": shift}
        variances, noise = self.variances(spreads)
        variances, pooled = variances[distinct], self.pooled[distinct]
        level = variances.mean() / pooled.mean()
        error = spreads.doubt**2 + noise**2 / len(pooled) / float(pooled.mean()) ** 2
        pattern = variances - level * pooled
        ratio = 1 + (level - 1) * _SCALES**2 / (_SCALES**2 + error)
        ratio = ratio + pattern / pooled * trust(pattern, noise**2) * self.detail
        ratio = ratio.clamp(min=1e-2) * spreads.patients / (spreads.patients - 1)
        means, ratio = empirical_bayes(shift[distinct] / pooled.sqrt(), ratio, spreads.patients)

        shift, scale = torch.zeros(self.shape), torch.ones(self.shape)
        shift[distinct], scale[distinct] = means * pooled.sqrt(), ratio.sqrt()
        if self.layout.symmetric:
            shift, scale = (values.triu() + values.triu(1).T for values in (shift, scale))
        return {"shift": shift, "scale": scale}
