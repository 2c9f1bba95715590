"""From node states to one output per graph: [cases, nodes, width] → [cases, outputs]"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.layers.weights import linear

GAIN = 6.0
"""The norm of what the last layer of a deep model takes in, whatever the model and its width."""
_CONSTANT = 0.2

ReadoutKind = Literal["regions", "mean", "attention", "master"]


class Head(nn.Module):
    """The last layer, [cases, width] → [cases, outputs], on a vector scaled to a fixed norm.

    It stands where papers put batch normalisation. Every patient's gradient then has about the same
    size, so one clip and one learning rate suit all models.
    """

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.weigh = nn.Linear(width + 1, outputs, bias=False)
        nn.init.zeros_(self.weigh.weight)

    def forward(self, x: Tensor) -> Tensor:
        scale = GAIN / (torch.linalg.vector_norm(x, dim=1, keepdim=True) + 1e-3)
        return self.weigh(functional.pad(x * scale, (0, 1), value=GAIN * _CONSTANT))


def by_region(x: Tensor) -> Tensor:
    """[cases, nodes, width] → [cases, nodes × width], with the mean over nodes scaled down.

    After a ReLU most of a state's norm is an offset that all nodes and patients share, and which
    would use up the clip. The map is invertible, so nothing is lost.
    """
    nodes = x.shape[1]
    return (x + x.sum(1, keepdim=True) * ((nodes**-0.25 - 1) / nodes)).flatten(1)


class RegionReadout(nn.Module):
    """Weighs every node apart. Regions and electrodes mean the same in every patient."""

    def __init__(self, nodes: int, width: int, outputs: int) -> None:
        super().__init__()
        self.head = Head(nodes * width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(by_region(x))


class PooledHead(Head):
    """For states pooled over nodes, whose shared offset is the mean over the channels."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(by_region(x[..., None]))


class MeanReadout(nn.Module):
    def __init__(self, nodes: int, width: int, outputs: int) -> None:
        super().__init__()
        self.head = PooledHead(width, outputs)

    def pool(self, x: Tensor) -> Tensor:
        return x.mean(1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.pool(x))


class AttentionReadout(MeanReadout):
    """Soft attention (Li et al. 2016): Σᵢ softmaxᵢ(g·xᵢ) xᵢ."""

    def __init__(self, nodes: int, width: int, outputs: int) -> None:
        super().__init__(nodes, width, outputs)
        self.gate = linear(width, 1, bias=False)

    def pool(self, x: Tensor) -> Tensor:
        return (self.gate(x).softmax(1) * x).sum(1)


class MasterReadout(MeanReadout):
    """The state of a master node (Gilmer et al. 2017), which `with_master` has added."""

    def pool(self, x: Tensor) -> Tensor:
        return x[:, -1]


def with_master(x: Tensor, adj: Tensor) -> tuple[Tensor, Tensor]:
    """Add a last node, which has no features and is joined to every other."""
    adj = functional.pad(adj, (0, 1, 0, 1), value=1.0)
    adj[:, -1, -1] = 0
    return functional.pad(x, (0, 0, 0, 1)), adj


READOUTS: dict[ReadoutKind, type[nn.Module]] = {
    "regions": RegionReadout,
    "mean": MeanReadout,
    "attention": AttentionReadout,
    "master": MasterReadout,
}
