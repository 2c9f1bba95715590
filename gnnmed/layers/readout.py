"""From node states to one output per graph."""

from torch import Tensor, nn


class RegionReadout(nn.Module):
    """Narrows each node to a few channels, then weighs every node apart.

    Regions and electrodes mean the same in every patient, and a mean over them loses that.
    [cases, nodes, width] → [cases, outputs]
    """

    def __init__(self, nodes: int, width: int, outputs: int, channels: int = 8) -> None:
        super().__init__()
        self.narrow = nn.Linear(width, channels, bias=False)
        self.weigh = nn.Linear(nodes * channels, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.weigh(self.narrow(x).flatten(1))
