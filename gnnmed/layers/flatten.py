"""A graph's features as one vector that suits a private linear read-out."""

from torch import Tensor, nn
from torch.nn import functional

from gnnmed.graphs.base import Layout

_CONSTANT = 0.2
_WIDE = 256


class Flatten(nn.Module):
    """[cases, nodes, …] → [cases, width], with a norm near one and a constant for the bias.

    A symmetric matrix gives its upper triangle. Wide vectors are scaled to unit norm, so that
    clipping wastes nothing; narrow ones keep their length, which is a good part of what they say.
    """

    index: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        index = layout.cells.flatten().nonzero()[:, 0]
        self.register_buffer("index", index, persistent=False)
        self.width = len(index) + 1

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1).index_select(1, self.index)
        x = functional.normalize(x) if self.width > _WIDE else x / self.width**0.5
        return functional.pad(x, (0, 1), value=_CONSTANT)
