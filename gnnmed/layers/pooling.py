"""From the node states of graphs of any size to one output for each graph."""

from torch import Tensor, nn

from gnnmed.pyg import Data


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


def by_case(values: Tensor, graphs: Data) -> tuple[Tensor, ...]:
    """[nodes, …] → the rows of each case."""
    return (values,) if len(graphs.ptr) == 2 else values.tensor_split(graphs.ptr[1:-1].cpu())
