"""An LSTM's arithmetic in few passes: one sigmoid serves all gates, as tanh x = 2σ(2x) − 1.

i, f, g, o = the gates;  c ← σ(f) ⊙ c + σ(i) ⊙ tanh g;  h ← σ(o) ⊙ tanh c
"""

from typing import Any

import torch
from torch import Tensor, nn

from gnnmed.layers.products import affine
from gnnmed.layers.weights import ByCase

Kept = tuple[Tensor, ...]


def advance(gates: Tensor, before: Tensor, state: Tensor) -> tuple[Tensor, Kept]:
    """From i, f, 2g, o, which are overwritten: the next memory, and what `retreat` needs.

    The next state is written to `state`.
    """
    let_in, keep, new, let_out = gates.sigmoid_().chunk(4, dim=-1)
    minus_one = gates.new_full((), -1)
    new = torch.add(minus_one, new, alpha=2)
    memory = (keep * before).addcmul_(let_in, new)
    squashed = (memory + memory).sigmoid_()
    torch.add(minus_one, squashed, alpha=2, out=squashed)
    torch.mul(let_out, squashed, out=state)
    return memory, (gates, let_in, keep, let_out, new, before, squashed)


def retreat(kept: Kept, of_state: Tensor, of_memory: Tensor, slopes: Tensor) -> Tensor:
    """The slope of the memory before a step. Those of i, f, g, o are written to `slopes`."""
    gates, let_in, keep, let_out, new, before, squashed = kept
    of_in, of_keep, of_new, of_out = slopes.chunk(4, dim=-1)
    through = torch.ops.aten.tanh_backward.default(of_state, squashed)
    torch.addcmul(of_memory, through, let_out, out=through)
    torch.mul(through, new, out=of_in)
    torch.mul(through, before, out=of_keep)
    torch.addcmul(through.new_zeros(()), through, let_in, value=4, out=of_new)
    torch.mul(of_state, squashed, out=of_out)
    torch.ops.aten.sigmoid_backward.grad_input(slopes, gates, grad_input=slopes)
    return through.mul_(keep)


class NodeLSTM(nn.Module):
    """An ordinary LSTM at every node, which gives its last state beside its mean state.

    [cases, steps, nodes, inputs] → [cases, nodes, 2 × width]
    """

    def __init__(self) -> None:
        super().__init__()
        self.by_case = ByCase()

    def forward(self, x: Tensor, drive: nn.Linear, feedback: nn.Linear) -> Tensor:
        parts = drive.weight, feedback.weight, drive.bias, feedback.bias
        return _Sequence.apply(x, *(self.by_case(part, x) for part in parts))


class _Sequence(torch.autograd.Function):
    """Each step is one product with [x ‖ h]. Weights come, and their slopes go, case by case."""

    @staticmethod
    def forward(context: Any, x: Tensor, *parts: Tensor) -> Tensor:
        drive, feedback, one_bias, other_bias = (part[0] for part in parts)
        (cases, steps, nodes, inputs), width = x.shape, feedback.shape[1]
        weight, doubled = torch.cat([drive, feedback], dim=1), x.new_ones(4 * width)
        doubled[2 * width : 3 * width] = 2
        forward, bias = weight * doubled[:, None], (one_bias + other_bias) * doubled
        joined = x.new_empty(steps + 1, cases, nodes, inputs + width)
        joined[:-1, ..., :inputs] = x.transpose(0, 1)
        states, kept = joined[..., inputs:], []
        memory, total = states[0].zero_(), x.new_zeros(cases, nodes, width)
        for both, state in zip(joined[:-1], states[1:], strict=True):
            memory, each = advance(affine(both, forward, bias), memory, state)
            total += state
            kept.append(each)
        context.kept, context.joined, context.weight = kept, joined, weight
        return torch.cat([states[-1], total / steps], dim=-1)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, ...]:
        kept, joined, back = context.kept, context.joined, context.weight.T.contiguous()
        of_state, of_mean = slope.chunk(2, dim=-1)
        (cases, nodes, width), steps = of_state.shape, len(kept)
        sizes = [len(back) - width, width]
        of_mean, of_memory = of_mean / steps, torch.zeros_like(of_state)
        of_x, slopes = slope.new_empty(cases, steps, nodes, sizes[0]), torch.empty_like(kept[0][0])
        of_weight, of_bias = slope.new_zeros(cases, *back.shape), slope.new_zeros(cases, 4 * width)
        for step in reversed(range(steps)):
            of_memory = retreat(kept[step], of_state + of_mean, of_memory, slopes)
            of_weight.baddbmm_(joined[step].mT, slopes)
            of_bias += slopes.sum(1)
            of_x[:, step], of_state = affine(slopes, back).split(sizes, dim=-1)
        return of_x, *of_weight.mT.split(sizes, dim=-1), of_bias, of_bias
