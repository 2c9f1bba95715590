"""Graph attention on large sparse graphs."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.layers.sparse import Operator

_LEAK = 0.2
_MOST_EXPONENT = 60.0


class SparseAttention(nn.Module):
    """Veličković et al. 2018: αᵢⱼ = softmaxⱼ LeakyReLU(a·Wxᵢ + b·Wxⱼ), heads side by side.

    x: [nodes, inputs] → [nodes, heads × width]. Every node of `edges` has a loop.
    """

    def __init__(self, inputs: int, width: int, heads: int) -> None:
        super().__init__()
        self.project = nn.Linear(inputs, heads * width, bias=False)
        self.ends = nn.Parameter(torch.randn(heads, 2, width) / width**0.5)
        self.bias = nn.Parameter(torch.zeros(heads * width))

    def forward(self, x: Tensor, edges: Operator) -> Tensor:
        targets, heads = edges.targets, []
        for ends, weight in zip(self.ends, self.project.weight.chunk(len(self.ends)), strict=True):
            values = x @ weight.T
            heads.append(_Attend.apply(values, ends @ values.T, edges, targets))
        return torch.cat(heads, dim=1).add_(self.bias)


class _Attend(torch.autograd.Function):
    """One head, from [nodes, width] values and the [2, nodes] scores a·Wx and b·Wx.

    An edge's score is a sum over its two ends, so their gradients are sparse products as well, and
    no [edges, width] tensor is ever formed.
    """

    @staticmethod
    def forward(
        context: Any, values: Tensor, ends: Tensor, edges: Operator, targets: Tensor
    ) -> Tensor:
        values, (own, other) = values.detach(), ends.detach()
        scores = own.index_select(0, targets).add_(other.index_select(0, edges.rows.columns))
        tilt = scores.sign().clamp_(min=_LEAK)
        # Measured from the loop's score, a row's weights add up to one or more.
        loop = functional.leaky_relu(own + other, _LEAK).index_select(0, targets)
        weights = scores.mul_(tilt).sub_(loop).clamp_(max=_MOST_EXPONENT).exp_()
        rows = edges.rows._replace(weights=weights)
        totals = rows.times(values.new_ones(len(values), 1))
        result = rows.times(values).div_(totals)
        context.save_for_backward(values, result, weights, tilt, totals)
        context.edges = edges
        return result

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, Tensor, None, None]:
        values, result, weights, tilt, totals = (each.detach() for each in context.saved_tensors)
        plain, tilted = context.edges.weighted(weights), context.edges.weighted(weights * tilt)
        slope = slope / totals
        along = (slope * result).sum(1, keepdim=True)
        to_own = tilted.rows.times(values).mul_(slope).sum(1, keepdim=True)
        to_own -= along * tilted.rows.times(torch.ones_like(totals))
        to_other = tilted.transposed.times(slope).mul_(values).sum(1, keepdim=True)
        to_other -= tilted.transposed.times(along)
        return plain.transposed.times(slope), torch.cat([to_own.T, to_other.T]), None, None
