"""A site's noised figures, and how much of them to believe."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

ANCHOR = 0.4
"""The constant that heads each patient's vector, and so counts the patients."""
REST = (1 - ANCHOR**2) ** 0.5

Memory = Mapping[str, Tensor]
Correction = dict[str, Tensor]


class Figure(NamedTuple):
    """Means over a site's patients. Clipping lowers a patient's weight in them, not their size."""

    mean: Tensor
    noise: float
    """The standard deviation of the privacy noise in each value of the mean."""
    patients: float

    @property
    def doubt(self) -> float:
        """The relative error of `patients`, and so of the scale of the mean."""
        return self.noise * REST / ANCHOR


def anchored(rows: Tensor) -> list[Tensor]:
    """[patients, …] of norm about one → vectors whose sum `read_figure` reads."""
    return [rows.new_full((len(rows),), ANCHOR), rows * REST]


def kept(total: Tensor, noise: float) -> Tensor:
    """A sum of anchored vectors as a site remembers it, with its noise."""
    return torch.cat([total, total.new_tensor([noise])]).float()


def read_figure(stored: Tensor) -> Figure:
    noise = abs(float(stored[-1]))
    patients = max(float(stored[0]), 2 * noise, ANCHOR / 100) / ANCHOR
    return Figure(stored[1:-1] / (patients * REST), noise / (patients * REST), patients)


def trust(departure: Tensor, variance: float) -> float:
    """The part of a departure from the consortium that is not noise (James and Stein 1961)."""
    if not variance:
        return 1.0
    # Two standard deviations above what noise alone would give, so that chance moves nothing.
    chance = variance * (1 + 2 * (2 / departure.numel()) ** 0.5)
    return max(0.0, 1 - chance / max(float(departure.square().mean()), 1e-30))
