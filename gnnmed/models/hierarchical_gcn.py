"""A population model whose nodes are encoded from each patient's own graph."""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import gcn_operator, propagate
from gnnmed.layers.population import Pair
from gnnmed.layers.readout import by_region
from gnnmed.layers.weights import linear
from gnnmed.models.base import Model, architectures
from gnnmed.models.population import Population, PopulationModel
from gnnmed.models.stacked import start_from_networks
from gnnmed.pyg import Data


@architectures.register
class HierarchicalGCN(Population):
    """Hi-GCN (Jiang et al. 2020): a GCN over each brain graph, then one over the population."""

    kind: str = "hierarchical_gcn"
    channels: int = Field(16, ge=1, le=1024)
    """Of each node of a patient's own graph."""

    def check(self, layout: Layout) -> None:
        super().check(layout)
        if layout.nodes == 1:
            raise ValueError(f'"{self.kind}" needs a graph for each patient. Use "population_gcn".')

    def build(self, layout: Layout, outputs: int) -> Model:
        return HierarchicalModel(self, layout, outputs)


class HierarchicalModel(PopulationModel):
    options: HierarchicalGCN

    def set_up(self, layout: Layout) -> tuple[int, int]:
        self.shape, self.symmetric = layout.shape, layout.symmetric
        self.inner = linear(layout.features, self.options.channels, bias=False)
        return math.prod(layout.shape), layout.shape[0] * self.options.channels + 1

    @torch.no_grad()
    def tune(self, *, signal: float, centre: Tensor) -> None:
        if self.symmetric:
            start_from_networks(self.inner, centre)
        # The layer's scale changes nothing but its pace, which should be well below the score's.
        self.inner.weight.copy_(functional.normalize(self.inner.weight) * 4)

    def describe(self, graphs: Data) -> Tensor:
        return functional.normalize(propagate(gcn_operator(graphs.adj), graphs.x).flatten(1))

    def encode(self, x: Pair) -> Pair:
        def read(states: Tensor) -> Tensor:
            flat = by_region(functional.leaky_relu(states, 0.2))
            return functional.pad(functional.normalize(flat, eps=1e-3), (0, 1), value=0.2)

        return x.map(lambda rows: rows.unflatten(1, self.shape)).through(self.inner).map(read)
