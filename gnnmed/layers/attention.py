"""Graph attention on dense batches."""

import torch
from torch import Tensor

from gnnmed.layers.adjacency import identity_like
from gnnmed.layers.convolutions import Convolution
from gnnmed.layers.edges import Edges
from gnnmed.layers.sparse_attention import attend, edge_weights, end_scores
from gnnmed.layers.weights import Weights


class GraphAttention(Convolution):
    """Veličković et al. 2018: αᵢⱼ = softmaxⱼ LeakyReLU(a·Wxᵢ + b·Wxⱼ), heads side by side.

    If `weighted`, αᵢⱼ is also in proportion to the weight of the edge (Gong and Cheng 2019).
    [cases, nodes, inputs] → [cases, nodes, heads × width]
    """

    def __init__(self, inputs: int, width: int, heads: int, *, weighted: bool = False) -> None:
        super().__init__(inputs, heads * width, bias=False)
        self.heads, self.weighted = heads, weighted
        self.ends = Weights(0.1 * torch.randn(heads, 2, width) / width**0.5)
        self.bias = Weights(torch.zeros(1, heads * width))

    def operator(self, adj: Tensor, cases: int) -> Edges:
        return Edges((adj.abs() + identity_like(adj)).expand(cases, -1, -1))

    def update(self, gathered: Tensor, operator: Edges) -> Tensor:
        values, strength = self.project(gathered), operator.strength if self.weighted else None
        result = attend(values, self.ends(gathered), operator.operator, operator.target, strength)
        return result + self.bias(gathered)

    def matrix(self, x: Tensor, edges: Edges) -> Tensor:
        """The attention, [cases, heads, target, source]."""
        heads, strength = [], edges.strength if self.weighted else 1
        for scores in end_scores(self.project(x), self.ends(x)):
            weights, _ = edge_weights(scores, edges.operator, edges.target)
            heads.append(edges.matrix(weights * strength))
        weights = torch.stack(heads, dim=1)
        return weights / weights.sum(-1, keepdim=True)
