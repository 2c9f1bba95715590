"""Graph attention on dense batches."""

import torch
from torch import Tensor
from torch.nn import functional

from gnnmed.layers.adjacency import identity_like
from gnnmed.layers.convolutions import Convolution
from gnnmed.layers.edges import Edges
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

    def _heads(self, x: Tensor, edges: Edges) -> list[tuple[Tensor, Tensor]]:
        """Each head's unnormalised attention, [edges], and values, [all nodes, width]."""
        heads = []
        projected = self.project(x).unflatten(-1, (self.heads, -1))
        for values, ends in zip(projected.unbind(2), self.ends(x).unbind(1), strict=True):
            values = values.contiguous()
            target, source = (end.flatten() for end in (ends @ values.mT).unbind(1))
            scores = target.index_select(0, edges.target) + source.index_select(0, edges.source)
            scores = functional.leaky_relu(scores, 0.2)
            weights = (scores - edges.most(scores.detach()).index_select(0, edges.target)).exp()
            heads.append((weights * edges.strength if self.weighted else weights, values))
        return [(weights, values.flatten(0, 1)) for weights, values in heads]

    def update(self, gathered: Tensor, operator: Edges) -> Tensor:
        results = [
            operator.spread(weights, values) / operator.total(weights)[:, None]
            for weights, values in self._heads(gathered, operator)
        ]
        return torch.cat(results, dim=1).view(*gathered.shape[:2], -1) + self.bias(gathered)

    def matrix(self, x: Tensor, edges: Edges) -> Tensor:
        """The attention, [cases, heads, target, source]."""
        weights = torch.stack([edges.matrix(weights) for weights, _ in self._heads(x, edges)], 1)
        return weights / weights.sum(-1, keepdim=True)
