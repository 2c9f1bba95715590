"""The edges of a dense batch as one list, for layers whose work is done edge by edge."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from gnnmed.layers.sparse import Operator, Rows

_FEW_NODES = 64


class Edges:
    """The entries of [cases, nodes, nodes] that are not zero, sorted by target.

    Nodes are numbered through all the cases. Indexing picks cases, as it would on the tensor.
    """

    def __init__(self, adj: Tensor) -> None:
        self.nodes, present = adj.shape[-1], adj != 0
        case, target, source = present.nonzero(as_tuple=True)
        self.strength = adj[case, target, source]
        self.target, source = case * self.nodes + target, (case * self.nodes + source).int()
        starts, source_starts = (
            functional.pad(present.sum(axis).flatten().cumsum(0), (1, 0)).int() for axis in (2, 1)
        )
        weights, order = self.strength.detach(), source.argsort(stable=True).int()
        turned = Rows(source_starts, self.target[order].int(), weights[order])
        self.operator = Operator(Rows(starts, source, weights), turned, order)

    def __len__(self) -> int:
        return (len(self.operator.rows.starts) - 1) // self.nodes

    def __getitem__(self, cases: Any) -> "Edges":
        return Edges(self.matrix(self.strength)[cases])

    def to(self, *arguments: Any, **options: Any) -> "Edges":
        return Edges(self.matrix(self.strength).to(*arguments, **options))

    @property
    def nbytes(self) -> int:
        return self.operator.nbytes + self.target.nbytes

    def matrix(self, values: Tensor) -> Tensor:
        """[edges] → [cases, target, source]"""
        dense = values.new_zeros(len(self) * self.nodes, self.nodes)
        dense = dense.index_put((self.target, self.operator.rows.columns % self.nodes), values)
        return dense.view(-1, self.nodes, self.nodes)


def compressed(operator: Tensor, cases: int) -> Tensor | Edges:
    """A fixed operator in the form that is usually the faster to propagate over.

    The choice ignores how many edges there are, or one patient would sway another's rounding.
    """
    if operator.requires_grad or operator.shape[-1] <= _FEW_NODES:
        return operator
    return Edges(operator.expand(cases, -1, -1))
