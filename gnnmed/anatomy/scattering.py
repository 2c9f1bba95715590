"""The scattering transform (Bruna and Mallat 2013): a small CNN with fixed filters.

It spends no budget on learning edges and textures, which is why it does well under privacy
(Tramèr and Boneh 2021).
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

_SCALES, _ANGLES = (0.8, 1.6, 3.2), 4

WIDTH = 1 + len(_SCALES) * _ANGLES + (len(_SCALES) - 1) * _ANGLES**2
"""Maps for each channel of a picture."""


def scatter(image: Tensor, grid: int) -> Tensor:
    """[channels, height, width] → [channels × WIDTH, grid, grid]"""
    first = [_moduli(image, scale) for scale in _SCALES]
    second = [_moduli(maps, scale) for maps, scale in zip(first, _SCALES[1:], strict=False)]
    level, *energies = (functional.adaptive_avg_pool2d(m, grid) for m in (image, *first, *second))
    return torch.cat([level, *((energy + 0.01).log() + 3 for energy in energies)])


def _moduli(maps: Tensor, scale: float) -> Tensor:
    kernels = _wavelets(scale)
    padded = functional.pad(maps[:, None], [kernels.shape[-1] // 2] * 4, mode="replicate")
    return torch.hypot(*functional.conv2d(padded, kernels).chunk(2, dim=1)).flatten(0, 1)


@cache
def _wavelets(scale: float) -> Tensor:
    """Morlet wavelets: the real parts, then the imaginary ones."""
    reach = int(3 * scale) + 1
    axis = torch.arange(-reach, reach + 1) / scale
    envelope = (-(axis[:, None] ** 2 + axis**2) / 2).exp()
    envelope /= envelope.sum()
    angles = (torch.arange(_ANGLES) * torch.pi / _ANGLES)[:, None, None, None]
    waves = (1.9j * (axis * angles.cos() + axis[:, None] * angles.sin())).exp()
    kernels = envelope * (waves - (envelope * waves).sum((2, 3), keepdim=True))
    return torch.cat([kernels.real, kernels.imag])
