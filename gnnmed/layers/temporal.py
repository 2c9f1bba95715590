"""Layers along time: [cases, nodes, steps, inputs] → [cases, nodes, steps, outputs]"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.layers.activations import gate
from gnnmed.layers.convolutions import Convolution
from gnnmed.layers.weights import Weights, linear


class TimeConv(Convolution):
    """A causal convolution. A stride counts back from the last step, which is always kept."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, *, stride: int = 1, dilation: int = 1
    ) -> None:
        super().__init__(inputs, outputs, terms=kernel)
        self.stride, self.dilation = stride, dilation

    def gather(self, x: Tensor, operator: Any) -> Tensor:
        return _Windows.apply(x, self.terms, self.stride, self.dilation)

    def forward(self, x: Tensor, operator: Any = None, *, gathered: bool = False) -> Tensor:
        return super().forward(x, operator, gathered=gathered)


class GatedTimeConv(TimeConv):
    """P ⊙ σ(Q), where P and Q are two convolutions (Dauphin et al. 2017)."""

    def __init__(self, inputs: int, outputs: int, kernel: int, *, stride: int = 1) -> None:
        super().__init__(inputs, 2 * outputs, kernel, stride=stride)
        self.outputs = outputs

    def update(self, gathered: Tensor, operator: Any) -> Tensor:
        return gate(*self.project(gathered).chunk(2, dim=-1))


class _Windows(torch.autograd.Function):
    """Each step beside those before it. Autograd would fill a whole tensor for every tap."""

    @staticmethod
    def forward(context: Any, x: Tensor, kernel: int, stride: int, dilation: int) -> Tensor:
        steps, reach = x.shape[2], (kernel - 1) * dilation
        padded = functional.pad(x, (0, 0, reach, 0))
        offsets = range(0, reach + 1, dilation)
        context.taps = [slice(at + (steps - 1) % stride, at + steps, stride) for at in offsets]
        context.shape, context.reach = padded.shape, reach
        return torch.cat([padded[:, :, tap] for tap in context.taps], dim=-1)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None, None, None]:
        total = slope.new_zeros(context.shape)
        for tap, part in zip(context.taps, slope.chunk(len(context.taps), -1), strict=True):
            total[:, :, tap].add_(part)
        return total[:, :, context.reach :], None, None, None


def strided(x: Tensor, stride: int) -> Tensor:
    """The steps that a `TimeConv` of this stride keeps."""
    return x[:, :, (x.shape[2] - 1) % stride :: stride]


class AxisAttention(nn.Module):
    """Guo et al. 2019: softmax(V·σ((X·w₁)·W₂·(X·w₃)ᵀ + B)), among nodes or among steps.

    [cases, size, other, width] → [cases, size, size]
    """

    def __init__(self, size: int, other: int, width: int) -> None:
        super().__init__()
        self.across, self.back = linear(other, 1, bias=False), linear(width, other, bias=False)
        self.channels, self.mix = linear(width, 1, bias=False), linear(size, size, bias=False)
        self.bias = Weights(torch.zeros(size, size))

    def forward(self, x: Tensor) -> Tensor:
        left, right = self.back(self.across(x.mT)[..., 0]), self.channels(x)[..., 0]
        product = left @ right.mT / right.shape[-1] ** 0.5
        return self.mix((product + self.bias(x)).sigmoid()).softmax(-1)
