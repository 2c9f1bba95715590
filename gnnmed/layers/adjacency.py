"""Operators made from dense adjacency matrices, [..., nodes, nodes], which have no self-loops."""

import torch
from torch import Tensor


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
