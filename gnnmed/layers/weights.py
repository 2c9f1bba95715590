"""Trained values that are not a linear map, such as an adjacency or an attention vector."""

import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gnnmed.layers.products import Linear


class Weights(nn.Module):
    """A parameter that gives each case its own view, so that gradients come apart by case."""

    def __init__(self, initial: Tensor) -> None:
        super().__init__()
        self.values = nn.Parameter(initial.clone())

    def forward(self, cases: Tensor) -> Tensor:
        """[cases, …] → [cases, *shape]. Only the length of `cases` is used."""
        return self.values.expand(len(cases), *self.values.shape)


class ByCase(nn.Module):
    """The same for the parameters of a linear layer that is not called, as its work is fused."""

    def forward(self, values: Tensor, cases: Tensor) -> Tensor:
        return values.expand(len(cases), *values.shape)


def linear(inputs: int, outputs: int, *, bias: bool = True) -> nn.Linear:
    """An `nn.Linear` that starts orthogonal and unbiased, and so passes its input on undistorted.

    A private study takes few steps, which leaves none to spare for recovering from a poor start.
    """
    layer = Linear(inputs, outputs, bias=bias)
    nn.init.orthogonal_(layer.weight, gain=max(1.0, outputs / inputs) ** 0.5)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def seeded_by(weights: Iterable[Tensor]) -> torch.Generator:
    """Randomness that changes with every step, and does not depend on who is in the batch."""
    digest = hashlib.sha256()
    for values in weights:
        digest.update(values.detach().cpu().numpy().tobytes())
    return torch.Generator().manual_seed(int.from_bytes(digest.digest()[:7]))
