"""Power and coupling by frequency band, from Hann-tapered segments (Welch 1967).

Everything is a mean over segments, so a long recording is summed a stretch at a time. With X the
segments' Fourier coefficients and ⟨·⟩ that mean, each measure is averaged over a band:

    coherence      |⟨Xᵢ·X̄ⱼ⟩| / √(⟨|Xᵢ|²⟩·⟨|Xⱼ|²⟩)
    phase locking  |⟨Xᵢ·X̄ⱼ / |Xᵢ·X̄ⱼ|⟩|                (Lachaux et al. 1999)
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

Coupling = Literal["correlation", "coherence", "phase_locking"]
Sums = dict[str, Tensor]

_FLOOR = 1e-6
"""Square microvolts: far below any amplifier's noise, so that silence has a logarithm."""
_RIDGE = 0.01


@dataclass(frozen=True)
class Spectra:
    rate: float
    samples: int
    """In a segment."""
    bands: Sequence[tuple[float, float]]
    """Each includes its lower edge and not its upper."""
    coupling: Coupling | None = None
    covariances: bool = False

    @cached_property
    def members(self) -> Tensor:
        """[bands, frequencies]"""
        hertz = torch.arange(self.samples // 2 + 1).double() * self.rate / self.samples + 1e-9
        return torch.stack([(low <= hertz) & (hertz < high) for low, high in self.bands])

    def sums(self, segments: Tensor) -> Sums:
        """[cases, channels, segments, samples] → sums over the segments, which can be added."""
        used = self.members.any(0).nonzero()[:, 0]
        taper = torch.hann_window(self.samples, periodic=False, dtype=segments.dtype)
        taper = taper * (2 / (self.samples * taper.square().sum())).sqrt()
        segments = segments - segments.mean(-1, keepdim=True)
        fourier = torch.fft.rfft(segments * taper)[..., used]
        squares = fourier.real.square() + fourier.imag.square()
        power = squares @ self.members[:, used].T.to(squares)
        logs = (power + _FLOOR).log().double()
        sums = {
            "count": torch.full((len(segments), 1, 1), segments.shape[2]),
            "power": power.sum(2),
            "logs": logs.sum(2),
            "log_products": logs.mT @ logs,
        }
        if self.covariances:
            each = [
                torch.view_as_real(fourier[..., band[used]]).flatten(2) for band in self.members
            ]
            sums["covariances"] = torch.stack([part @ part.mT for part in each], dim=1).double()
        if self.coupling == "correlation":
            sums["products"] = (segments.flatten(2) @ segments.flatten(2).mT)[:, None]
        elif self.coupling:
            if self.coupling == "phase_locking":
                fourier = fourier * squares.clamp(min=1e-30).rsqrt()
            fourier = fourier.permute(0, 3, 1, 2).contiguous()
            sums["products"] = fourier @ fourier.mH
        return sums

    def power(self, sums: Sums) -> Tensor:
        """[cases, channels, bands], in the square of the signal's unit."""
        return sums["power"] / sums["count"] + _FLOOR

    def entropy(self, sums: Sums) -> Tensor:
        """Differential entropy, ½·log(2πe·σ²), of each segment's band, averaged (Duan 2013)."""
        return (sums["logs"] / sums["count"] + math.log(2 * math.pi * math.e)).float() / 2

    def log_covariance(self, sums: Sums) -> Tensor:
        """[cases, bands, channels, channels]: the matrix logarithm of each band's covariance.

        Unlike the covariance, it is not swamped by what all channels share (Barachant et al. 2013).
        The band's mean power is divided out, and a little is added to every eigenvalue.
        """
        values, vectors = torch.linalg.eigh(sums["covariances"])
        shares = values.clamp(min=0) / values.mean(-1, keepdim=True).clamp(min=_FLOOR)
        return ((vectors * (shares + _RIDGE).log()[..., None, :]) @ vectors.mT).float()

    def within_bands(self, sums: Sums) -> Tensor:
        """[cases, bands, channels, channels], from 0 to 1. Correlation is that of all bands."""
        products = sums["products"]
        if products.is_complex():
            products = (products.real.double().square() + products.imag.double().square()).sqrt()
        coupled = _normalised(products.abs()).float()
        if self.coupling == "correlation":
            return coupled.expand(-1, len(self.bands), -1, -1)
        members = self.members[:, self.members.any(0)].float()
        return torch.einsum("bf,cfij->cbij", members / members.sum(1, keepdim=True), coupled)

    def between_bands(self, sums: Sums) -> Tensor:
        """[cases, channels, bands, bands]: how far two bands' log powers rise and fall together."""
        outer = sums["logs"][..., None] * sums["logs"][..., None, :] / sums["count"][..., None]
        return _normalised(sums["log_products"] - outer, least=1e-9).abs().clamp(max=1).float()


def _normalised(products: Tensor, least: float = 1e-30) -> Tensor:
    scale = products.diagonal(dim1=-2, dim2=-1).clamp(min=least).rsqrt()
    return products * scale[..., None] * scale[..., None, :]
