"""Recurrent cells whose own matrix products are graph convolutions.

Each takes what the inputs add to its gates, [cases, nodes, steps, gates × width], and gives every
node's last state beside its mean state, [cases, nodes, 2 × width]. With a plain `Convolution`,
which ignores the graph, they are the ordinary cells.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gnnmed.layers.convolutions import Convolution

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

    def forward(self, drives: Tensor, operator: Any) -> Tensor:
        total = drives.new_zeros(*drives.shape[:2], self.width)
        states: tuple[Tensor, ...] = (total, total)
        for drive in drives.unbind(2):
            states = self.step(drive, states, operator)
            total = total + states[0]
        return torch.cat([states[0], total / drives.shape[2]], dim=-1)


class GRU(Cell):
    """r, u = σ(· + G(h));  c = tanh(· + G′(r ⊙ h));  h ← u ⊙ h + (1 − u) ⊙ c"""

    gates = 3

    def __init__(self, convolve: Convolve, width: int) -> None:
        super().__init__(convolve, width)
        self.gate, self.candidate = convolve(width, 2 * width), convolve(width, width)

    def step(self, drive: Tensor, states: tuple[Tensor, ...], operator: Any) -> tuple[Tensor, ...]:
        state, (gates, candidate) = states[0], drive.split(2 * self.width, dim=-1)
        reset, update = (gates + self.gate(state, operator)).sigmoid().chunk(2, dim=-1)
        return ((candidate + self.candidate(reset * state, operator)).tanh().lerp(state, update),)


class LSTM(Cell):
    """i, f, g, o = · + G(h);  c ← σ(f) ⊙ c + σ(i) ⊙ tanh g;  h ← σ(o) ⊙ tanh c"""

    gates = 4

    def __init__(self, convolve: Convolve, width: int) -> None:
        super().__init__(convolve, width)
        self.gate = convolve(width, 4 * width)

    def step(self, drive: Tensor, states: tuple[Tensor, ...], operator: Any) -> tuple[Tensor, ...]:
        state, memory = states
        let_in, keep, new, let_out = (drive + self.gate(state, operator)).chunk(4, dim=-1)
        memory = torch.addcmul(keep.sigmoid() * memory, let_in.sigmoid(), new.tanh())
        return let_out.sigmoid() * memory.tanh(), memory
