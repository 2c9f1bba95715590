"""Models whose nodes are patients, joined where their phenotypes agree.

They share one frame. A linear score of a patient's own features, and a sketch of those features,
pass through graph convolutions; a last convolution reads every layer and corrects the score. The
papers first cut a connectome down by feature selection over the cohort, which would let patients
touch each other. The score and the sketch, which is a fixed random projection, stand in for that.
"""

import math
from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from gnnmed.errors import nearest
from gnnmed.graphs.base import Layout
from gnnmed.layers.flatten import Flatten
from gnnmed.layers.population import (
    Bank,
    Pair,
    Phenotypes,
    agreement,
    chebyshev,
    side_by_side,
    similarity,
)
from gnnmed.models.base import Architecture, Model, architectures
from gnnmed.models.linear import Linear
from gnnmed.pyg import Data
from gnnmed.sections.training import Recipe
from gnnmed.sketches import sketch

MOST_GROUPS = 256
_SKETCH = 128
_SCORE, _CORRECTION = 0.25, 0.4
"""Scales that keep the graph's layers as steady as the score is at the score's learning rate."""


class Population(Architecture):
    links: list[str] = []
    """The variables that join patients. By default `age` and `sex`, or with neither, all."""
    bands: int = Field(4, ge=2, le=MOST_GROUPS)
    """Into how many a variable's range is cut."""
    neighbours: Literal["prototypes", "patients"] | None = None
    """By default prototypes under privacy, and each site's own patients with privacy off."""
    similarity: bool = True
    """Weigh an edge also by how alike the features at its ends are."""
    order: int = Field(2, ge=1, le=8)
    hidden: int = Field(16, ge=1, le=1024)
    layers: int = Field(1, ge=0, le=8)

    def linked(self, layout: Layout) -> list[str]:
        usual = [name for name in layout.variables if name.casefold() in ("age", "sex")]
        return list(dict.fromkeys(self.links)) or usual or list(layout.variables)

    def local(self, layout: Layout) -> bool:
        return not layout.private and self.neighbours != "prototypes"

    def check(self, layout: Layout) -> None:
        super().check(layout)
        variables = layout.variables
        if not variables:
            raise ValueError(
                f'model.kind = "{self.kind}" links patients by their phenotypes. Declare some in '
                '[variables]: say, sex = { categories = ["female", "male"] }.'
            )
        for name in self.links:
            if name not in variables:
                raise ValueError(
                    f'model.links: "{name}" is no variable. {nearest(name, variables)}'
                )
        links = [variables[name] for name in self.linked(layout)]
        groups = math.prod(len(link.categories or range(self.bands)) for link in links)
        if groups > MOST_GROUPS:
            raise ValueError(
                f"The links make {groups:,} groups of patients; the limit is {MOST_GROUPS}. "
                'Name a few: say, model.links = ["age", "sex"].'
            )
        if self.neighbours == "patients" and layout.private:
            raise ValueError(
                'model.neighbours = "patients" lets one patient change what others contribute, so '
                'it needs privacy.noise = "off". Use "prototypes".'
            )

    def convolution(self, inputs: int) -> "Filter":
        return Filter(inputs, self.hidden, [self.order])

    def build(self, layout: Layout, outputs: int) -> Model:
        return PopulationModel(self, layout, outputs)

    def recipe(self, layout: Layout, signal: float) -> Recipe:
        return Linear().recipe(layout, signal)


class Filter(nn.ModuleList):
    """Chebyshev filters of several orders on one input, side by side or their maximum."""

    def __init__(self, inputs: int, width: int, orders: list[int], *, most: bool = False) -> None:
        super().__init__(nn.Linear((order + 1) * inputs, width, bias=False) for order in orders)
        self.orders, self.most = orders, most
        self.outputs = width * (1 if most else len(orders))
        for order, layer in zip(orders, self, strict=True):
            nn.init.normal_(layer.get_parameter("weight"), std=(order // 2 + 1) ** -0.5)

    def forward(self, x: Pair, edges: Pair) -> Pair:
        branches = [
            chebyshev(x, edges, order).through(layer)  # type: ignore[arg-type]
            for order, layer in zip(self.orders, self, strict=True)
        ]
        joined = side_by_side(branches)
        if self.most:
            joined = joined.map(lambda rows: rows.unflatten(1, (len(self), -1)).amax(1))
        return joined.map(lambda rows: rows.relu() / self.outputs**0.5)


class PopulationModel(Model):
    def __init__(self, options: Population, layout: Layout, outputs: int) -> None:
        super().__init__()
        self.options = options
        self.phenotypes = Phenotypes(layout.variables, options.linked(layout), options.bands)
        described, encoded = self.set_up(layout)
        self.bank = Bank(self.phenotypes.cells, described, local=options.local(layout))
        self.score = nn.Linear(encoded, outputs, bias=False)
        widths = [min(encoded, _SKETCH) + outputs]
        self.filters = nn.ModuleList()
        for _ in range(options.layers):
            self.filters.append(layer := options.convolution(widths[-1]))
            widths.append(layer.outputs)
        self.correct = nn.Linear((options.order + 1) * sum(widths), outputs, bias=False)
        for last in (self.score, self.correct):
            nn.init.zeros_(last.weight)

    def set_up(self, layout: Layout) -> tuple[int, int]:
        """The widths that `describe` and `encode` give."""
        self.flatten = Flatten(layout)
        return self.flatten.width, self.flatten.width

    def describe(self, graphs: Data) -> Tensor:
        """[cases, width], of norm near one and free of weights: what a prototype is a mean of."""
        return self.flatten(graphs.x)

    def encode(self, x: Pair) -> Pair:
        return x

    def affinity(self, phenotypes: Pair) -> Pair:
        """[cases, nodes] and [nodes, nodes]"""
        return phenotypes.map(lambda rows: agreement(rows, phenotypes.bank))

    def prepare(self, graphs: Data) -> Data:
        nodes = self.bank.nodes
        graphs.x, graphs.phenotypes = self.describe(graphs), self.phenotypes(graphs.variables)
        del graphs.adj
        graphs.ties, among = (
            (similarity(x, nodes.x) if self.options.similarity else x.new_ones(len(x), 1))
            * (nodes.sizes * self.options.edges)
            for x in (graphs.x, nodes.x)
        )
        graphs.among = among[None]
        return graphs

    def edges(self, graphs: Data) -> Pair:
        affinity = self.affinity(Pair(graphs.phenotypes, self.bank.nodes.phenotypes))
        return Pair(affinity.cases * graphs.ties, affinity.bank * graphs.among[0])

    def forward(self, graphs: Data) -> Tensor:
        x, edges = self.encode(Pair(graphs.x, self.bank.nodes.x)), self.edges(graphs)
        score = x.through(self.score)
        states = [side_by_side([x.map(_shortened), score.map(lambda rows: rows * _SCORE)])]
        for layer in self.filters:
            states.append(layer(states[-1], edges))
        gathered = chebyshev(side_by_side(states), edges, self.options.order).cases
        return score.cases + self.correct(gathered * _CORRECTION)


def _shortened(x: Tensor) -> Tensor:
    return sketch(x, _SKETCH) if x.shape[1] > _SKETCH else x


@architectures.register
class PopulationGCN(Population):
    """Population GCN (Parisot et al. 2018): diagnosis among patients of like phenotype."""

    kind: str = "population_gcn"


@architectures.register
class InceptionGCN(Population):
    """InceptionGCN (Kazi et al. 2019): population filters of several reaches in each layer."""

    kind: str = "inception_gcn"
    orders: list[Literal[1, 2, 3, 4, 5, 6, 7, 8]] = Field([1, 2, 4], min_length=1, max_length=8)
    join: Literal["concatenate", "maximum"] = "concatenate"

    def convolution(self, inputs: int) -> Filter:
        return Filter(inputs, self.hidden, list(self.orders), most=self.join == "maximum")
