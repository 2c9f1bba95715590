"""Products of many rows with a small matrix, by the faster of the two libraries inside torch.

On an AMD processor with AVX-512, oneDNN multiplies twice as fast as MKL. torch sends it only
convolutions, so a large product is put as a convolution with a kernel of one pixel.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_WIDE = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_LEAST_WORK = 1 << 22
"""Multiplications, below which the detour costs more than it saves."""
_DIGITS = 4
"""oneDNN compiles and keeps code for every shape. It sees only lengths of so many binary digits."""


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return affine(input, self.weight, self.bias)


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`"""
    large = x.numel() * weight.shape[0] >= _LEAST_WORK and x.ndim > 1 and x.shape[-1] > 1
    if not (large and _WIDE and x.is_cpu and x.dtype == torch.float32):
        return functional.linear(x, weight, bias)
    count = x.shape[0]
    spare = count % (1 << max(0, count.bit_length() - _DIGITS))
    if not spare:
        return _by_onednn(x, weight, bias)
    most, rest = x.split([count - spare, spare])
    return torch.cat([_by_onednn(most, weight, bias), functional.linear(rest, weight, bias)])


def _by_onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not torch.is_grad_enabled():
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    picture = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    # Dilating one pixel changes nothing, except that torch no longer hands the work back to MKL.
    result = functional.conv2d(picture, weight.view(*weight.shape, 1, 1), bias, dilation=2)
    return result.permute(0, 2, 3, 1).view(*x.shape[:-1], -1)
