"""A population graph: the cases at hand, each joined to a bank of nodes that stand for others.

Under privacy the bank holds prototypes, the noised means of phenotype groups across all sites.
With privacy off it may hold a site's own patients, and a case among them then gets exactly its
node's state in their graph. Messages run within the bank and from it, never into it, and its
states are constants in backpropagation: so no case touches another's gradient.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.layers.adjacency import random_walk
from gnnmed.patients import Patient
from gnnmed.sections.variables import Variable


class Pair(NamedTuple):
    """Rows for the cases, and rows for the bank's nodes."""

    cases: Tensor
    bank: Tensor

    def map(self, function: Callable[[Tensor], Tensor]) -> "Pair":
        return Pair(function(self.cases), function(self.bank))

    def through(self, layer: nn.Linear) -> "Pair":
        bias = None if layer.bias is None else layer.bias.detach()
        return Pair(layer(self.cases), functional.linear(self.bank, layer.weight.detach(), bias))


def side_by_side(pairs: list[Pair]) -> Pair:
    return Pair(*(torch.cat(rows, dim=-1) for rows in zip(*pairs, strict=True)))


def chebyshev(x: Pair, edges: Pair, order: int) -> Pair:
    """T₀(L̃)·X … T_order(L̃)·X side by side, where L̃ = −D⁻¹A. `edges` has a column for each node."""
    walk, terms = edges.map(random_walk), [x]
    for _ in range(order):
        step = Pair(-walk.cases @ terms[-1].bank, -walk.bank @ terms[-1].bank)
        if len(terms) > 1:
            step = Pair(*(2 * new - old for new, old in zip(step, terms[-2], strict=True)))
        terms.append(step)
    return side_by_side(terms)


class Phenotypes(nn.Module):
    """The variables that link patients, in units of one category or one band of a range."""

    cells: Tensor
    """[groups, links]: the middle of each group, of which there is one for each mix of levels."""

    def __init__(self, variables: Mapping[str, Variable], links: list[str], bands: int) -> None:
        super().__init__()
        self._links = [(list(variables).index(name), variables[name].range) for name in links]
        self._bands = bands
        self.levels = [len(variables[name].categories or range(bands)) for name in links]
        steps = [torch.arange(float(count)) for count in self.levels]
        cells = torch.cartesian_prod(*steps).view(math.prod(self.levels), len(links))
        self.register_buffer("cells", cells, persistent=False)

    def forward(self, variables: Tensor) -> Tensor:
        """[cases, variables] → [cases, links], NaN where a value is missing."""
        columns = []
        for at, span in self._links:
            value = variables[:, at]
            if span:
                value = (value - span[0]) / (span[1] - span[0]) * self._bands - 0.5
            columns.append(value)
        return torch.stack(columns, dim=1)

    def membership(self, phenotypes: Tensor) -> Tensor:
        """[cases, groups], adding up to one. A missing value is spread over its levels."""
        nearest = phenotypes.round().clamp(min=0).minimum(self.cells[-1])[:, None]
        within = ((nearest == self.cells) | nearest.isnan()).all(-1).float()
        return within / within.sum(1, keepdim=True)

    def coded(self, phenotypes: Tensor) -> Tensor:
        """[cases, all levels]: how far each case is of each level."""
        codes = [
            _closeness(values[:, None], torch.arange(count).to(values))
            for values, count in zip(phenotypes.T, self.levels, strict=True)
        ]
        return torch.cat(codes, dim=1)


def agreement(one: Tensor, other: Tensor) -> Tensor:
    """[cases, nodes]: how many links two phenotypes agree in, a number counting by closeness."""
    return _closeness(one[:, None], other).sum(-1)


def _closeness(one: Tensor, other: Tensor) -> Tensor:
    return (1 - (one - other).abs()).clamp(min=0).nan_to_num(0)


def similarity(one: Tensor, other: Tensor) -> Tensor:
    """[cases, nodes]: a Gaussian kernel on the cosine distance, whose mean is about one."""
    cosine = functional.normalize(one, eps=1e-6) @ functional.normalize(other, eps=1e-6).T
    return (-((1 - cosine) ** 2) / 2).exp()


class Nodes(NamedTuple):
    x: Tensor
    phenotypes: Tensor
    sizes: Tensor
    """How many patients each stands for."""


class Bank(nn.Module):
    cells: Tensor
    prototypes: Tensor
    sizes: Tensor

    def __init__(self, cells: Tensor, width: int, *, local: bool) -> None:
        super().__init__()
        self.local = local
        self.register_buffer("cells", (cells[:0] if local else cells).clone(), persistent=False)
        self.register_buffer("prototypes", torch.zeros(len(self.cells), width))
        self.register_buffer("sizes", torch.zeros(len(self.cells)))
        self.patients: Nodes | None = None
        """A site's own, in a `local` bank. They are no part of the state that is sent or saved."""
        self.cohorts: Mapping[str, Sequence[Patient]] = {}
        """Each site's whole cohort, where more is known than the patients being scored."""

    @property
    def nodes(self) -> Nodes:
        return self.patients or Nodes(self.prototypes, self.cells, self.sizes)
