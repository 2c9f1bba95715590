"""The usual layer of a model of large graphs, with no more passes over the nodes than it needs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnmed.layers.products import add_product, weight_slope
from gnnmed.layers.sparse import Operator


def rectified(
    x: Tensor, own: Tensor, bias: Tensor, near: Tensor | None = None, hops: Sequence[Operator] = ()
) -> Tensor:
    """ReLU(X·ownᵀ + P·X·nearᵀ + bias) for [nodes, inputs], where P is the product of `hops`."""
    return _Rectified.apply(x.contiguous(), own, bias, near, hops)


class _Rectified(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        own: Tensor,
        bias: Tensor,
        near: Tensor | None,
        hops: Sequence[Operator],
    ) -> Tensor:
        result = bias.expand(len(x), -1).clone(memory_format=torch.contiguous_format)
        add_product(result, x, own, relu=near is None)
        around = x.detach()
        if near is not None:
            for hop in hops:
                around = hop.rows.times(around)
            add_product(result, around, near, relu=True)
        context.save_for_backward(x, own, near, around, result)
        context.hops = hops
        return result

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        x, own, near, around, result = context.saved_tensors
        slope = torch.ops.aten.threshold_backward.default(slope, result, 0).contiguous()
        of_bias, of_x = slope.sum(0), None
        of_near = None if near is None else weight_slope(slope, around)
        if context.needs_input_grad[0]:
            of_x = torch.zeros_like(x)
            if near is not None:
                add_product(of_x, slope, near.T)
                for hop in reversed(context.hops):
                    of_x = hop.transposed.times(of_x)
            add_product(of_x, slope, own.T)
        return of_x, weight_slope(slope, x), of_bias, of_near, None
