"""From the node states of graphs of any size to one output for each graph."""

import torch
from torch import Tensor, nn


class AttentionPooling(nn.Module):
    """Ilse et al. 2018: each head is a mean of the nodes, weighted by a softmax over them.

    [cases, nodes, width] → [cases, outputs]
    """

    def __init__(self, width: int, outputs: int, heads: int = 4) -> None:
        super().__init__()
        self.score = nn.Linear(width, heads, bias=False)
        self.weigh = nn.Linear(heads * width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.weigh((self.score(x).mT.softmax(-1) @ x).flatten(1))


def each_case(layer: nn.Module, x: Tensor, starts: Tensor) -> Tensor:
    """A layer for [cases, nodes, width], on the [nodes, width] of a PyG batch and its `ptr`."""
    return torch.cat([layer(rows[None]) for rows in x.tensor_split(starts[1:-1].cpu())])
