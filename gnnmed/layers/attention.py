"""Graph attention on dense batches."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.layers.weights import Weights


class GraphAttention(nn.Module):
    """Veličković et al. 2018: αᵢⱼ = softmaxⱼ LeakyReLU(a·Wxᵢ + b·Wxⱼ), heads side by side.

    x: [cases, nodes, inputs], barred: [cases or 1, nodes, nodes], 0 on edges and −∞ elsewhere
    → [cases, nodes, heads × width]
    """

    def __init__(self, inputs: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(inputs, heads * width, bias=False)
        self.ends = Weights(torch.randn(heads, width, 2) / width**0.5)
        self.bias = Weights(torch.zeros(1, heads * width))

    def forward(self, x: Tensor, barred: Tensor) -> Tensor:
        values = self.project(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        target, source = (values @ self.ends(x)).unbind(-1)
        scores = functional.leaky_relu(target[..., :, None] + source[..., None, :], 0.2)
        attention = (scores + barred[:, None]).softmax(-1)
        return (attention @ values).transpose(1, 2).flatten(2) + self.bias(x)
