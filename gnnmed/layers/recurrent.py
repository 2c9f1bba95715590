"""Recurrent cells whose own matrix products are graph convolutions.

Each takes what each step's input adds to its gates, [cases, nodes, gates × width], and gives every
node's last state beside its mean state, [cases, nodes, 2 × width]. With a plain `Convolution`,
which ignores the graph, they are the ordinary cells.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gnnmed.layers.activations import tanh
from gnnmed.layers.convolutions import Convolution
from gnnmed.layers.lstm import advance, retreat

Convolve = Callable[[int, int], Convolution]
"""Makes a convolution from its numbers of inputs and outputs."""


class Cell(nn.Module):
    gates: ClassVar[int]

    def __init__(self, convolve: Convolve, width: int) -> None:
        super().__init__()
        self.width = width

    def step(self, drive: Tensor, states: tuple[Tensor, ...], operator: Any) -> tuple[Tensor, ...]:
        """The next states, of which the first is the output."""
        raise NotImplementedError

    def forward(self, drives: Iterable[Tensor], operator: Any) -> Tensor:
        outputs: list[Tensor] = []
        for drive in drives:
            if not outputs:
                states: tuple[Tensor, ...] = (drive.new_zeros(*drive.shape[:2], self.width),) * 2
            states = self.step(drive, states, operator)
            outputs.append(states[0])
        return torch.cat([outputs[-1], reduce(torch.add, outputs) / len(outputs)], dim=-1)


class GRU(Cell):
    """r, u = σ(· + G(h));  c = tanh(· + G′(r ⊙ h));  h ← u ⊙ h + (1 − u) ⊙ c"""

    gates = 3

    def __init__(self, convolve: Convolve, width: int) -> None:
        super().__init__(convolve, width)
        self.gate, self.candidate = convolve(width, 2 * width), convolve(width, width)

    def step(self, drive: Tensor, states: tuple[Tensor, ...], operator: Any) -> tuple[Tensor, ...]:
        state, (gates, candidate) = states[0], drive.split(2 * self.width, dim=-1)
        reset, update = (gates + self.gate(state, operator)).sigmoid().chunk(2, dim=-1)
        return (tanh(candidate + self.candidate(reset * state, operator)).lerp(state, update),)


class LSTM(Cell):
    """i, f, g, o = · + G(h);  c ← σ(f) ⊙ c + σ(i) ⊙ tanh g;  h ← σ(o) ⊙ tanh c"""

    gates = 4

    def __init__(self, convolve: Convolve, width: int) -> None:
        super().__init__(convolve, width)
        self.gate = convolve(width, 4 * width)

    def step(self, drive: Tensor, states: tuple[Tensor, ...], operator: Any) -> tuple[Tensor, ...]:
        state, memory = states
        return _Gates.apply(drive, self.gate(state, operator), memory)


class _Gates(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, drive: Tensor, fed_back: Tensor, before: Tensor
    ) -> tuple[Tensor, Tensor]:
        gates, state = drive + fed_back, torch.empty_like(before)
        gates.chunk(4, dim=-1)[2].mul_(2)
        memory, kept = advance(gates, before, state)
        context.save_for_backward(*kept)
        return state, memory

    @staticmethod
    def backward(context: Any, of_state: Tensor, of_memory: Tensor) -> tuple[Tensor, ...]:
        slopes = torch.empty_like(context.saved_tensors[0])
        return slopes, slopes, retreat(context.saved_tensors, of_state, of_memory, slopes)
