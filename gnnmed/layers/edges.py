"""The edges of a dense batch as one list, for layers whose work is done edge by edge."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_FEW_NODES = 64


class Edges:
    """The entries of [cases, nodes, nodes] that are not zero, sorted by target.

    Nodes are numbered through all the cases. Indexing picks cases, as it would on the tensor.
    """

    def __init__(self, adj: Tensor) -> None:
        self.nodes, present = adj.shape[-1], adj != 0
        case, target, source = present.nonzero(as_tuple=True)
        self.strength = adj[case, target, source]
        self.target, self.source = case * self.nodes + target, (case * self.nodes + source).int()
        self.starts, self.source_starts = (
            functional.pad(present.sum(axis).flatten().cumsum(0), (1, 0)).int() for axis in (2, 1)
        )
        self.by_source = self.source.argsort(stable=True).int()
        self.target_by_source = self.target[self.by_source].int()

    def __len__(self) -> int:
        return (len(self.starts) - 1) // self.nodes

    def __getitem__(self, cases: Any) -> "Edges":
        return Edges(self.matrix(self.strength)[cases])

    def to(self, *arguments: Any, **options: Any) -> "Edges":
        return Edges(self.matrix(self.strength).to(*arguments, **options))

    @property
    def nbytes(self) -> int:
        return 6 * self.source.nbytes

    def most(self, values: Tensor) -> Tensor:
        """[edges] → [all nodes]: the largest value that arrives at each."""
        return values.new_empty(len(self.starts) - 1).scatter_reduce_(
            0, self.target, values, "amax", include_self=False
        )

    def total(self, values: Tensor) -> Tensor:
        """[edges] → [all nodes]: the sum of the values that arrive at each."""
        return values.new_zeros(len(self.starts) - 1).scatter_add(0, self.target, values)

    def spread(self, weights: Tensor, x: Tensor) -> Tensor:
        """Σⱼ wᵢⱼ xⱼ, for weights [edges] and x [all nodes, width]."""
        return _Spread.apply(weights, x, self)

    def matrix(self, values: Tensor) -> Tensor:
        """[edges] → [cases, target, source]"""
        dense = values.new_zeros(len(self) * self.nodes, self.nodes)
        dense = dense.index_put((self.target, self.source % self.nodes), values)
        return dense.view(-1, self.nodes, self.nodes)


def compressed(operator: Tensor, cases: int) -> Tensor | Edges:
    """A fixed operator in the form that is usually the faster to propagate over.

    The choice ignores how many edges there are, or one patient would sway another's rounding.
    """
    if operator.requires_grad or operator.shape[-1] <= _FEW_NODES:
        return operator
    return Edges(operator.expand(cases, -1, -1))


def _bags(x: Tensor, index: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    return functional.embedding_bag(
        index, x.detach(), starts[:-1], mode="sum", per_sample_weights=weights.detach()
    )


class _Spread(torch.autograd.Function):
    """No message is formed for each edge, and the backward pass has nothing to sort."""

    @staticmethod
    def forward(context: Any, weights: Tensor, x: Tensor, edges: Edges) -> Tensor:
        context.save_for_backward(weights, x)
        context.edges = edges
        return _bags(x, edges.source, edges.starts, weights)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, Tensor, None]:
        (weights, x), edges, slope = context.saved_tensors, context.edges, slope.contiguous()
        returning = weights.index_select(0, edges.by_source)
        for_x = _bags(slope, edges.target_by_source, edges.source_starts, returning)
        if not context.needs_input_grad[0]:
            return None, for_x, None
        with warnings.catch_warnings(action="ignore"):  # That CSR tensors are in beta.
            pattern = torch.sparse_csr_tensor(
                edges.starts, edges.source, weights, (len(x), len(x)), check_invariants=False
            )
        return torch.sparse.sampled_addmm(pattern, slope, x.T, beta=0).values(), for_x, None
