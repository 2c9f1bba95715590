"""Trained values that are not a linear map, such as an adjacency or an attention vector."""

from torch import Tensor, nn


class Weights(nn.Module):
    """A parameter that gives each case its own view, so that gradients come apart by case."""

    def __init__(self, initial: Tensor) -> None:
        super().__init__()
        self.values = nn.Parameter(initial.clone())

    def forward(self, cases: Tensor) -> Tensor:
        """[cases, …] → [cases, *shape]. Only the length of `cases` is used."""
        return self.values.expand(len(cases), *self.values.shape)
