"""PyTorch's own functions in terms of the sigmoid, which on some processors is ten times faster."""

from typing import Any

import torch
from torch import Tensor


def tanh(x: Tensor) -> Tensor:
    return 2 * (2 * x).sigmoid_() - 1


def gate(x: Tensor) -> Tensor:
    """`functional.glu`: the first half of the last axis, times the sigmoid of the second."""
    return _Gate.apply(x)


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        content, opening = x.chunk(2, dim=-1)
        # The sigmoid of a narrow slice is vectorised only once it is copied.
        opening = opening.clone(memory_format=torch.contiguous_format).sigmoid_()
        result = content * opening
        context.save_for_backward(opening, result)
        return result

    @staticmethod
    def backward(context: Any, slope: Tensor) -> Tensor:
        opening, result = context.saved_tensors
        slopes = slope.new_empty(*slope.shape[:-1], 2 * slope.shape[-1])
        of_content, of_opening = slopes.chunk(2, dim=-1)
        torch.mul(slope, opening, out=of_content)
        product = slope * result
        torch.addcmul(product, product, opening, value=-1, out=of_opening)
        return slopes
