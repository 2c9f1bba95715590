"""Graph attention along a list of edges, for large sparse graphs and for dense batches alike."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.layers.products import Linear
from gnnmed.layers.sparse import Operator

_LEAK = 0.2
_MOST_DOUBLINGS = 86.0


class SparseAttention(nn.Module):
    """Veličković et al. 2018: αᵢⱼ = softmaxⱼ LeakyReLU(a·Wxᵢ + b·Wxⱼ), heads side by side.

    x: [nodes, inputs] → [nodes, heads × width]. Every node of `edges` has a loop.
    """

    def __init__(self, inputs: int, width: int, heads: int) -> None:
        super().__init__()
        self.project = Linear(inputs, heads * width, bias=False)
        self.ends = nn.Parameter(torch.randn(heads, 2, width) / width**0.5)
        self.bias = nn.Parameter(torch.zeros(heads * width))

    def forward(self, x: Tensor, edges: Operator) -> Tensor:
        values = self.project(x)
        scores = end_scores(values[None], self.ends[None])
        return attend(values, scores, edges, edges.targets.long()) + self.bias


def end_scores(values: Tensor, ends: Tensor) -> Tensor:
    """a·Wx and b·Wx: [cases, nodes, heads × width], [cases, heads, 2, width] → [heads, 2, nodes]

    Nodes are numbered through all the cases.
    """
    cases, heads, _, width = ends.shape
    apart = torch.eye(heads, dtype=ends.dtype, device=ends.device).view(heads, 1, heads, 1)
    blocks = (ends.unsqueeze(3) * apart).view(cases, 2 * heads, heads * width)
    return torch.bmm(blocks, values.mT).transpose(0, 1).reshape(heads, 2, -1)


def edge_weights(scores: Tensor, edges: Operator, targets: Tensor) -> tuple[Tensor, Tensor]:
    """One head's attention before it is normalised, and the slope of the LeakyReLU: both [edges]"""
    own, other = scores.detach() / math.log(2)  # Powers of two are the faster to take.
    weights = own.index_select(0, targets).add_(other.index_select(0, edges.rows.columns))
    tilt = weights.sign().clamp_(min=_LEAK)
    # Measured from the loop's score, a row's weights add up to one or more.
    loop = functional.leaky_relu(own + other, _LEAK).index_select(0, targets)
    return weights.mul_(tilt).sub_(loop).clamp_(max=_MOST_DOUBLINGS).exp2_(), tilt


def attend(
    values: Tensor, scores: Tensor, edges: Operator, targets: Tensor, strength: Tensor | None = None
) -> Tensor:
    """Σⱼ αᵢⱼ xⱼ for [nodes, heads × width]. Attention is in proportion to any `strength`."""
    return _Attend.apply(values, scores, strength, edges, targets)


class _Attend(torch.autograd.Function):
    """No message is formed for each edge, and the backward pass has nothing to sort."""

    @staticmethod
    def forward(
        context: Any,
        values: Tensor,
        scores: Tensor,
        strength: Tensor | None,
        edges: Operator,
        targets: Tensor,
    ) -> Tensor:
        heads, result, kept = len(scores), torch.empty_like(values), []
        parts = zip(values.detach().chunk(heads, 1), scores, result.chunk(heads, 1), strict=True)
        for part, ends, place in parts:
            weights, tilt = edge_weights(ends, edges, targets)
            if strength is not None:
                weights *= strength
            totals = values.new_zeros(len(values)).scatter_add_(0, targets, weights)
            weights /= totals.index_select(0, targets)
            place.copy_(edges.rows._replace(weights=weights).times(part := part.contiguous()))
            kept.append((part, weights, tilt))
        context.kept, context.edges, context.targets = kept, edges, targets
        context.save_for_backward(strength)
        return result

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        edges, targets, heads, nodes = context.edges, context.targets, len(context.kept), len(slope)
        sources, (strength,) = edges.rows.columns.long(), context.saved_tensors
        of_values, of_scores = [], slope.new_zeros(heads, 2, nodes)
        of_strength = torch.zeros_like(strength) if context.needs_input_grad[2] else None
        for (values, weights, tilt), part, (own, other) in zip(
            context.kept, slope.chunk(heads, 1), of_scores, strict=True
        ):
            part, weighted = part.contiguous(), edges.weighted(weights)
            of_values.append(weighted.transposed.times(part))
            of_logs = _along_edges(weighted, part, values).mul_(weights)
            mean = slope.new_zeros(nodes).scatter_add_(0, targets, of_logs)
            of_logs.addcmul_(weights, mean.index_select(0, targets), value=-1)
            if of_strength is not None:
                of_strength += of_logs / strength
            own.scatter_add_(0, targets, of_logs.mul_(tilt))
            other.scatter_add_(0, sources, of_logs)
        return torch.cat(of_values, dim=1), of_scores, of_strength, None, None


def _along_edges(edges: Operator, at_target: Tensor, at_source: Tensor) -> Tensor:
    """[edges]: the inner product of the rows at each one's two ends."""
    with warnings.catch_warnings(action="ignore"):  # That CSR tensors are in beta.
        pattern = torch.sparse_csr_tensor(
            *edges.rows, (len(at_target),) * 2, check_invariants=False
        )
    return torch.sparse.sampled_addmm(pattern, at_target, at_source.T, beta=0).values()
