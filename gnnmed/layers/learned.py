"""Edges that are trained."""

import torch
from torch import Tensor, nn

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import identity_like
from gnnmed.layers.weights import Weights


class LearnedAdjacency(nn.Module):
    """One symmetric matrix for all patients: [cases, …] → [cases, nodes, nodes]

    It starts as the study's public graph, if there is one, with a faint edge between every pair.
    """

    start: Tensor

    def __init__(self, layout: Layout, *, signed: bool) -> None:
        super().__init__()
        nodes, self.signed = layout.shape[0], signed
        start = torch.zeros(nodes, nodes) if layout.adj is None else layout.adj
        self.register_buffer("start", start + 1 / nodes, persistent=False)
        self.change = Weights(torch.zeros(nodes, nodes))
        # Noise adds up over a node's edges, so those of a large graph move more slowly.
        self.pace = min(1.0, 16 / nodes)

    def forward(self, cases: Tensor) -> Tensor:
        change = self.change(cases)
        adj = (self.start + self.pace * (change + change.mT)) * (1 - identity_like(self.start))
        return adj if self.signed else adj.relu()


class AdaptiveAdjacency(nn.Module):
    """Wu et al. 2019: softmax(ReLU(E₁·E₂ᵀ)), a directed graph from two embeddings of each node."""

    def __init__(self, nodes: int, rank: int) -> None:
        super().__init__()
        self.ends = Weights(torch.randn(2, nodes, rank) / rank**0.25)

    def forward(self, cases: Tensor) -> Tensor:
        target, source = self.ends(cases).unbind(1)
        return (target @ source.mT).relu().softmax(-1)


class FeatureAdjacency(nn.Module):
    """Jia et al. 2020: Aᵢⱼ = softmaxⱼ ReLU(w·|xᵢ − xⱼ|), a graph for each case."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.weigh = nn.Linear(features, 1, bias=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The matrix, and a penalty, [cases], on edges that join unlike nodes or are too sharp."""
        gaps = (x[:, :, None] - x[:, None]).abs()
        adj = self.weigh(gaps)[..., 0].relu().softmax(-1)
        return adj, (adj * (gaps.square().mean(-1) + adj)).sum(2).mean(1)
