"""Products of many rows with a small matrix, by the faster of the two libraries inside torch.

On an AMD processor with AVX-512, oneDNN multiplies twice as fast as MKL. torch sends it only
convolutions, so a large product is put as a convolution with a kernel of one pixel.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_TESTED = torch.__version__.startswith("2.13.")
"""Two of the operations are private, so another release of torch keeps to its own products."""
_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_WIDE = _TESTED and _AVX512 and torch.backends.mkldnn.is_available()
_LEAST_WORK = 1 << 22
"""Multiplications, below which the detour costs more than it saves."""
_FEW, _DIGITS = 128, 5
"""oneDNN compiles and keeps code for each shape, so longer first axes are cut to so many bits."""
_NARROW, _BROAD = 16, 256
"""Columns below which a product is faster transposed, and above which a case merits a call."""
_DILATION = 2, 2
"""Dilating one pixel changes nothing, except that torch no longer hands the work back to MKL."""


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return affine(input, self.weight, self.bias)


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`"""
    if not (bulk := _bulk(x, weight)):
        return functional.linear(x, weight, bias)
    most, rest = (x, None) if bulk == x.shape[0] else x.split([bulk, x.shape[0] - bulk])
    if torch.is_grad_enabled():
        result = functional.conv2d(_picture(most), _kernel(weight), bias, dilation=_DILATION)
        result = result.permute(0, 2, 3, 1).view(*most.shape[:-1], -1)
    else:
        result = torch.ops.mkldnn._linear_pointwise.default(most, weight, bias, "none", [], "")
    return result if rest is None else torch.cat([result, functional.linear(rest, weight, bias)])


def add_product(total: Tensor, x: Tensor, weight: Tensor, *, relu: bool = False) -> Tensor:
    """total += x·weightᵀ, and then perhaps a ReLU, for contiguous matrices and outside autograd."""
    if bulk := _bulk(x, weight):
        operands = _picture(total[:bulk]), _picture(x[:bulk]), _kernel(weight.contiguous()), None
        then: tuple[object, ...] = "add", 1.0, "relu" if relu else None, [], None
        torch.ops.mkldnn._convolution_pointwise_.binary(*operands, (0, 0), (1, 1), (1, 1), 1, *then)
    rest = total[bulk:].addmm_(x[bulk:], weight.T)
    if relu:
        rest.relu_()
    return total


def weight_slope(slope: Tensor, x: Tensor) -> Tensor:
    """slopeᵀ·x, the slope of the weight in x·weightᵀ."""
    outputs, inputs = slope.shape[1], x.shape[1]
    # Both libraries are slow on a narrow `x`, and oneDNN copies it, so a wide one is slow too.
    if inputs < _NARROW <= outputs or _NARROW <= outputs < inputs / 2:
        return _inner_products(x, slope).T
    return _inner_products(slope, x)


def _inner_products(left: Tensor, right: Tensor) -> Tensor:
    like = left.new_empty(left.shape[1], right.shape[1])
    if not (bulk := _bulk(right, like)):
        return left.T @ right
    operands = _picture(left[:bulk]), _picture(right[:bulk]), _kernel(like), None
    _, most, _ = torch.ops.aten.convolution_backward.default(
        *operands, (1, 1), (0, 0), _DILATION, False, (0, 0), 1, (False, True, False)
    )
    return most.view(like.shape).addmm_(left[bulk:].T, right[bulk:])


def case_slopes(slope: Tensor, x: Tensor) -> Tensor:
    """slopeᵀ·x for each case: [cases, rows, outputs], [cases, rows, inputs]"""
    _, rows, inputs = x.shape
    if inputs < min(_NARROW, slope.shape[2]):
        return torch.bmm(x.mT, slope).mT
    if min(rows, inputs) >= _BROAD and _bulk(slope[0].T, x[0].T):
        return torch.stack([*map(affine, slope.mT.contiguous(), x.mT)])
    return torch.bmm(slope.mT, x)


def _bulk(x: Tensor, weight: Tensor) -> int:
    """How much of the first axis of `x` goes to oneDNN."""
    large = x.numel() * weight.shape[0] >= _LEAST_WORK and x.ndim > 1 and min(weight.shape) > 1
    if not (large and _WIDE and x.is_cpu and x.dtype == torch.float32):
        return 0
    count = x.shape[0]
    dropped = 0 if count <= _FEW else count.bit_length() - _DIGITS
    return count >> dropped << dropped


def _picture(rows: Tensor) -> Tensor:
    return rows.reshape(1, -1, 1, rows.shape[-1]).permute(0, 3, 1, 2)


def _kernel(weight: Tensor) -> Tensor:
    return weight.view(*weight.shape, 1, 1)
