"""Layers along time: [cases, nodes, steps, inputs] → [cases, nodes, steps, outputs]"""

from functools import lru_cache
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
        return gate(self.project(gathered))


class _Windows(torch.autograd.Function):
    """Each step beside those before it. Looking rows up is far faster than copying thin slices."""

    @staticmethod
    def forward(context: Any, x: Tensor, kernel: int, stride: int, dilation: int) -> Tensor:
        cases, nodes, steps, width = context.shape = x.shape
        ends = range((steps - 1) % stride, steps, stride)
        taps = range((1 - kernel) * dilation, 1, dilation)
        enough = 1 << (cases * nodes - 1).bit_length()
        ahead, context.back = _lookups(enough, ends, taps, x.device)
        return ahead(x.detach(), width).view(cases, nodes, len(ends), kernel * width)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None, None, None]:
        return context.back(slope, context.shape[-1]).view(context.shape), None, None, None


class _Lookup:
    """In each of up to `series` series, adds row `sources[i]` of so many to row `targets[i]`."""

    def __init__(
        self, series: int, sources: Tensor, inputs: int, targets: Tensor, outputs: int
    ) -> None:
        each = torch.arange(series, device=sources.device)[:, None]
        counts = targets.bincount(minlength=outputs)
        self.rows = (each * inputs + sources[targets.argsort(stable=True)]).int()
        self.starts = (each * len(sources) + counts.cumsum(0) - counts).int()

    def __call__(self, x: Tensor, width: int) -> Tensor:
        series = x.shape[0] * x.shape[1]
        rows, starts = self.rows[:series].view(-1), self.starts[:series].view(-1)
        return functional.embedding_bag(rows, x.contiguous().view(-1, width), starts, mode="sum")


@lru_cache(maxsize=32)
def _lookups(series: int, ends: range, taps: range, device: torch.device) -> tuple[_Lookup, ...]:
    """From steps to their places in the windows, and back. Places before the first step get 0."""
    step = torch.tensor([end + tap for end in ends for tap in taps], device=device)
    (place,) = (step >= 0).nonzero(as_tuple=True)
    steps, places = (step[place], ends.stop), (place, len(step))
    return _Lookup(series, *steps, *places), _Lookup(series, *places, *steps)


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
