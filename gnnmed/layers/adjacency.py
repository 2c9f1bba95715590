"""Operators made from dense adjacency matrices, [..., nodes, nodes], which have no self-loops."""

import torch
from torch import Tensor

from gnnmed.layers.edges import Edges


def identity_like(adj: Tensor) -> Tensor:
    return torch.eye(adj.shape[-1], dtype=adj.dtype, device=adj.device)


def normalised(adj: Tensor) -> Tensor:
    """D^-½ A D^-½. An isolated node has a row of zeros."""
    degree = adj.abs().sum(-1)
    scale = (degree > 0) * degree.clamp(min=1e-12).rsqrt()
    return scale[..., :, None] * adj * scale[..., None, :]


def gcn_operator(adj: Tensor) -> Tensor:
    """The normalised adjacency with self-loops (Kipf and Welling 2017)."""
    return normalised(adj + identity_like(adj))


def mean_operator(adj: Tensor) -> Tensor:
    """The weighted mean over a node and its neighbours."""
    looped = adj + identity_like(adj)
    return looped / looped.sum(-1, keepdim=True)


def strongest(weights: Tensor, count: int) -> Tensor:
    """Keep the edges that are among the `count` heaviest of either of their ends."""
    least = weights.topk(min(count, weights.shape[-1]), dim=-1).values[..., -1:]
    kept = weights >= least
    return weights * (kept | kept.mT)


def random_walk(adj: Tensor) -> Tensor:
    """D⁻¹A. An isolated node has a row of zeros."""
    degree = adj.abs().sum(-1, keepdim=True)
    return adj / torch.where(degree > 0, degree, 1)


def propagate(operator: Tensor | Edges, x: Tensor) -> Tensor:
    """[cases or 1, nodes, nodes] applied along the nodes of [cases, nodes, …]."""
    if isinstance(operator, Edges):
        return (operator.operator @ x.flatten(2).flatten(0, 1)).view(x.shape)
    return torch.bmm(operator.expand(len(x), -1, -1), x.flatten(2)).view(x.shape)


def powers(operator: Tensor | Edges, x: Tensor, count: int) -> list[Tensor]:
    """P·X, P²·X, … up to the power `count`."""
    terms = [x]
    for _ in range(count):
        terms.append(propagate(operator, terms[-1]))
    return terms[1:]


def chebyshev_terms(laplacian: Tensor | Edges, x: Tensor, count: int) -> Tensor:
    """T₀(L)·X, T₁(L)·X, … side by side: [cases, nodes, …, width] → […, count × width]"""
    terms = [x, *powers(laplacian, x, min(1, count - 1))]
    while len(terms) < count:
        terms.append(2 * propagate(laplacian, terms[-1]) - terms[-2])
    return torch.cat(terms, dim=-1)
