"""Graph convolutions on dense batches: [cases, nodes, …, inputs] → [cases, nodes, …, outputs]"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.layers.adjacency import (
    chebyshev_terms,
    gcn_operator,
    identity_like,
    normalised,
    powers,
    propagate,
    random_walk,
)
from gnnmed.layers.edges import compressed
from gnnmed.layers.weights import linear


class Convolution(nn.Module):
    """A convolution in three steps, of which only the last has weights.

    Sites compute the operator once, and a model's first layer gathers its input once too.
    """

    def __init__(self, inputs: int, outputs: int, *, terms: int = 1, bias: bool = True) -> None:
        """`gather` gives `terms` values for each input."""
        super().__init__()
        self.terms, self.outputs = terms, outputs
        self.project = linear(terms * inputs, outputs, bias=bias)

    def operator(self, adj: Tensor, cases: int) -> Any:
        return adj

    def prepare(self, x: Tensor, adj: Tensor) -> tuple[Tensor, Any]:
        """The gathered input, and the operator in the form that is the fastest to use again."""
        operator = self.operator(adj, len(x))
        gathered = self.gather(x, operator)
        plain = isinstance(operator, Tensor) and operator.ndim == 3
        return gathered, compressed(operator, len(x)) if plain else operator

    def gather(self, x: Tensor, operator: Any) -> Tensor:
        return x

    def update(self, gathered: Tensor, operator: Any) -> Tensor:
        return self.project(gathered)

    def forward(self, x: Tensor, operator: Any, *, gathered: bool = False) -> Tensor:
        return self.update(x if gathered else self.gather(x, operator), operator)


class GCNConv(Convolution):
    """Kipf and Welling 2017: Â·X·W. With more hops it is SGC's Âᴷ·X·W (Wu et al. 2019)."""

    def __init__(self, inputs: int, outputs: int, hops: int = 1) -> None:
        super().__init__(inputs, outputs)
        self.hops = hops

    def operator(self, adj: Tensor, cases: int) -> Tensor:
        return gcn_operator(adj)

    def gather(self, x: Tensor, operator: Tensor) -> Tensor:
        return powers(operator, x, self.hops)[-1]


class ChebConv(Convolution):
    """Defferrard et al. 2016: Σₖ Tₖ(L̃)·X·Wₖ, where L̃ = −D^-½ A D^-½ takes λₘₐₓ to be 2."""

    def operator(self, adj: Tensor, cases: int) -> Tensor:
        return -normalised(adj)

    def gather(self, x: Tensor, operator: Tensor) -> Tensor:
        return chebyshev_terms(operator, x, self.terms)


class SAGEConv(Convolution):
    """Hamilton et al. 2017: W·[xᵢ ‖ the weighted mean of the neighbours]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, terms=2)

    def operator(self, adj: Tensor, cases: int) -> Tensor:
        return random_walk(adj)

    def gather(self, x: Tensor, operator: Tensor) -> Tensor:
        return torch.cat([x, propagate(operator, x)], dim=-1)


class GINConv(Convolution):
    """Xu et al. 2019, GIN-0: MLP(xᵢ + Σⱼ wᵢⱼ xⱼ), with layer norm in place of batch norm."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.second = linear(outputs, outputs)

    def operator(self, adj: Tensor, cases: int) -> Tensor:
        return adj + identity_like(adj)

    def gather(self, x: Tensor, operator: Tensor) -> Tensor:
        return propagate(operator, x)

    def update(self, gathered: Tensor, operator: Tensor) -> Tensor:
        return self.second(layer_norm(self.project(gathered)).relu())


class DiffusionConv(Convolution):
    """Li et al. 2018: X·W₀ + Σₖ (D_out⁻¹A)ᵏ·X·Wₖ + (D_in⁻¹Aᵀ)ᵏ·X·W′ₖ, walking both ways."""

    def __init__(self, inputs: int, outputs: int, hops: int) -> None:
        super().__init__(inputs, outputs, terms=1 + 2 * hops)
        self.hops = hops

    def operator(self, adj: Tensor, cases: int) -> Tensor:
        return torch.stack([random_walk(adj), random_walk(adj.mT)], dim=1)

    def gather(self, x: Tensor, operator: Tensor) -> Tensor:
        walks = [term for way in operator.unbind(1) for term in powers(way, x, self.hops)]
        return torch.cat([x, *walks], dim=-1)


def layer_norm(x: Tensor, axes: int = 1) -> Tensor:
    """Over the last `axes` axes, within one case, and with no weights of its own."""
    return functional.layer_norm(x, x.shape[-axes:])
