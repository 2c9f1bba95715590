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
"""Of a weight, so that a row of them can be added up in float32."""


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
        values = self.project(x)[None]
        return attend(values, self.ends[None], edges, edges.targets.long())[0] + self.bias


def end_scores(values: Tensor, ends: Tensor) -> Tensor:
    """a·Wx and b·Wx: [cases, nodes, heads × width], [cases, heads, 2, width] → [heads, 2, nodes]

    Nodes are numbered through all the cases.
    """
    return torch.bmm(_blocks(ends), values.mT).transpose(0, 1).reshape(ends.shape[1], 2, -1)


def _blocks(ends: Tensor) -> Tensor:
    """[cases, heads × 2, heads × width], with each head's vectors facing its own values."""
    cases, heads, _, width = ends.shape
    apart = torch.eye(heads, dtype=ends.dtype, device=ends.device).view(heads, 1, heads, 1)
    return (ends.unsqueeze(3) * apart).reshape(cases, 2 * heads, heads * width)


def edge_weights(scores: Tensor, edges: Operator, targets: Tensor) -> tuple[Tensor, Tensor]:
    """One head's attention before it is normalised, and the slope of the LeakyReLU: both [edges]"""
    own, other = scores.detach() / math.log(2)  # Powers of two are the faster to take.
    weights = own.index_select(0, targets).add_(other.index_select(0, edges.rows.columns))
    tilt = weights.sign().clamp_(min=_LEAK)
    # Measured from the loop's score, a row's weights add up to one or more.
    loop = functional.leaky_relu(own + other, _LEAK).index_select(0, targets)
    weights.mul_(tilt).sub_(loop)
    if not weights.amax() <= _MOST_DOUBLINGS:  # Also for NaN, or one case could decide for others.
        most = torch.zeros_like(own).scatter_reduce_(0, targets, weights, "amax")
        weights -= most.where(most > _MOST_DOUBLINGS, 0).index_select(0, targets)
    return weights.exp2_(), tilt


def attend(
    values: Tensor, ends: Tensor, edges: Operator, targets: Tensor, strength: Tensor | None = None
) -> Tensor:
    """Σⱼ αᵢⱼ xⱼ for the arguments of `end_scores`. α is in proportion to any `strength`."""
    return _Attend.apply(values, ends, strength, edges, targets)


class _Attend(torch.autograd.Function):
    """No message is formed for each edge, and the backward pass has nothing to sort."""

    @staticmethod
    def forward(
        context: Any,
        values: Tensor,
        ends: Tensor,
        strength: Tensor | None,
        edges: Operator,
        targets: Tensor,
    ) -> Tensor:
        rows, scores = values.detach().flatten(0, 1), end_scores(values, ends)
        results, kept = [], []
        for part, head in zip(rows.chunk(len(scores), 1), scores, strict=True):
            weights, tilt = edge_weights(head, edges, targets)
            if strength is not None:
                weights *= strength
            totals = rows.new_zeros(len(rows)).scatter_add_(0, targets, weights)
            weights /= totals.index_select(0, targets)
            results.append(edges.rows._replace(weights=weights).times(part := part.contiguous()))
            kept.append((part, weights, tilt))
        context.kept, context.edges, context.targets = kept, edges, targets
        context.save_for_backward(values, ends, strength)
        return torch.cat(results, dim=1).view(values.shape)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (values, ends, strength), slope = context.saved_tensors, slope.flatten(0, 1)
        edges, targets, sources = context.edges, context.targets, context.edges.rows.columns.long()
        (cases, heads, _, width), nodes = ends.shape, len(slope)
        of_parts, of_scores = [], slope.new_zeros(heads, 2, nodes)
        of_strength = torch.zeros_like(strength) if context.needs_input_grad[2] else None
        for (rows, weights, tilt), part, (own, other) in zip(
            context.kept, slope.chunk(heads, 1), of_scores, strict=True
        ):
            part, weighted = part.contiguous(), edges.weighted(weights)
            of_parts.append(weighted.transposed.times(part))
            of_logs = _along_edges(weighted, part, rows).mul_(weights)
            mean = slope.new_zeros(nodes).scatter_add_(0, targets, of_logs)
            of_logs.addcmul_(weights, mean.index_select(0, targets), value=-1)
            if of_strength is not None:
                of_strength += of_logs / strength
            own.scatter_add_(0, targets, of_logs.mul_(tilt))
            other.scatter_add_(0, sources, of_logs)
        of_scores = of_scores.view(2 * heads, cases, -1).transpose(0, 1)
        of_values = torch.cat(of_parts, dim=1).view(values.shape)
        of_values.baddbmm_(of_scores.mT, _blocks(ends))
        of_blocks = torch.bmm(of_scores, values).view(cases, heads, 2, heads, width)
        return of_values, of_blocks.diagonal(0, 1, 3).movedim(-1, 1), of_strength, None, None


def _along_edges(edges: Operator, at_target: Tensor, at_source: Tensor) -> Tensor:
    """[edges]: the inner product of the rows at each one's two ends."""
    with warnings.catch_warnings(action="ignore"):  # That CSR tensors are in beta.
        pattern = torch.sparse_csr_tensor(
            *edges.rows, (len(at_target),) * 2, check_invariants=False
        )
    return torch.sparse.sampled_addmm(pattern, at_target, at_source.T, beta=0).values()
