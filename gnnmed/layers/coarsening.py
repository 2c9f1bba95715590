"""From a graph to a smaller one. Penalties are [cases], each from one case's own nodes."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.layers.convolutions import layer_norm
from gnnmed.layers.weights import Weights, linear

_TINY = 1e-10


def pick(x: Tensor, index: Tensor) -> Tensor:
    """The rows `index`, [cases, kept], of [cases or 1, nodes, width]."""
    return x.expand(len(index), -1, -1).gather(1, index[..., None].expand(-1, -1, x.shape[-1]))


def keep_top(x: Tensor, adj: Tensor, gates: Tensor, ratio: float) -> tuple[Tensor, Tensor, Tensor]:
    """The nodes with the highest gates, scaled by them; their edges; and their index."""
    gates, index = gates.topk(math.ceil(ratio * x.shape[1]), dim=1)
    edges = pick(adj, index).gather(2, index[:, None].expand(-1, index.shape[1], -1))
    return pick(x, index) * gates[..., None], edges, index


def mean_and_max(x: Tensor) -> Tensor:
    """Each is normalised over its channels, or the larger and noisier maxima drown the means."""
    return torch.cat([layer_norm(x.mean(1)), 0.3 * layer_norm(x.amax(1))], dim=-1)


class Projection(nn.Module):
    """x·p / ‖p‖, the score of top-k pooling (Gao and Ji 2019): [cases, nodes]"""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.direction = Weights(torch.randn(width, 1) / width**0.5)

    def forward(self, x: Tensor) -> Tensor:
        return (x @ functional.normalize(self.direction(x), dim=1))[..., 0]


def soft_pool(x: Tensor, adj: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Ying et al. 2018: SᵀX, SᵀAS, the link penalty ‖A − SSᵀ‖ / n² and the entropy of S."""
    shares = logits.softmax(-1)
    link = torch.linalg.matrix_norm(adj - shares @ shares.mT) / x.shape[1] ** 2
    entropy = -(shares * logits.log_softmax(-1)).sum(-1).mean(1)
    return shares.mT @ x, shares.mT @ (adj @ shares), link, entropy


class MemoryPool(nn.Module):
    """Khasahmadi et al. 2020: nodes join the learnt keys they lie near, by Student's t kernel."""

    def __init__(self, width: int, clusters: int, heads: int) -> None:
        super().__init__()
        self.keys = Weights(torch.rand(heads, clusters, width) * 2 - 1)
        self.merge, self.project = linear(heads, 1, bias=False), linear(width, width, bias=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The clusters' states, and how far the assignment is from a sharper one."""
        keys = self.keys(x)
        flat = keys.flatten(1, 2)
        squared = x.square().sum(2)[..., None] - 2 * x @ flat.mT + flat.square().sum(2)[:, None]
        near = (1 + squared.clamp(min=0)).reciprocal().unflatten(-1, keys.shape[1:3])
        shares = self.merge((near / near.sum(-1, keepdim=True)).mT)[..., 0].softmax(-1)
        sharper = functional.normalize(shares.square() / shares.sum(1, keepdim=True), p=1, dim=-1)
        divergence = sharper * ((sharper + _TINY).log() - (shares + _TINY).log())
        return self.project(shares.mT @ x), divergence.sum((1, 2))
