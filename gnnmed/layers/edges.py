"""The edges of a dense batch as one list, for layers whose work is done edge by edge."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnnmed.layers.adjacency import identity_like


class Edges:
    """The edges of [cases, nodes, nodes], with self-loops, sorted by target.

    Nodes are numbered through all the cases. Indexing picks cases, as it would on the tensor.
    """

    def __init__(self, adj: Tensor) -> None:
        self.adj, self.nodes = adj, adj.shape[-1]
        present = (adj != 0) | identity_like(adj).bool()
        case, target, source = present.nonzero(as_tuple=True)
        self.strength = adj[case, target, source].abs() + (target == source)
        self.target, self.source = (case * self.nodes + end for end in (target, source))
        self.starts = functional.pad(present.sum(2).flatten().cumsum(0), (1, 0))
        self.by_source = self.source.argsort(stable=True)
        self.source_starts = functional.pad(present.sum(1).flatten().cumsum(0), (1, 0))
        self.target_by_source = self.target[self.by_source]

    def __len__(self) -> int:
        return len(self.adj)

    def __getitem__(self, cases: Any) -> "Edges":
        return Edges(self.adj[cases])

    def to(self, *arguments: Any, **options: Any) -> "Edges":
        return Edges(self.adj.to(*arguments, **options))

    @property
    def nbytes(self) -> int:
        return self.adj.untyped_storage().nbytes() + 5 * self.source.nbytes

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
        return dense.index_put((self.target, self.source % self.nodes), values).view_as(self.adj)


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
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, Tensor, None]:
        (weights, x), edges, slope = context.saved_tensors, context.edges, slope.contiguous()
        with warnings.catch_warnings(action="ignore"):  # That CSR tensors are in beta.
            pattern = torch.sparse_csr_tensor(
                edges.starts, edges.source, weights, (len(x), len(x)), check_invariants=False
            )
        products = torch.sparse.sampled_addmm(pattern, slope, x.T, beta=0).values()
        returning = weights.index_select(0, edges.by_source)
        return products, _bags(slope, edges.target_by_source, edges.source_starts, returning), None
