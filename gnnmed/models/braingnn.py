"""Convolutions whose weights depend on the region, and pooling that names the regions it keeps."""

from functools import partial

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import identity_like, propagate, random_walk
from gnnmed.layers.coarsening import Projection, keep_top, mean_and_max, pick
from gnnmed.layers.convolutions import Convolution, layer_norm
from gnnmed.layers.readout import Head
from gnnmed.layers.weights import Weights
from gnnmed.models.base import Model, architectures
from gnnmed.models.stacked import Deep, OpeningModel
from gnnmed.pyg import Data


class RegionConv(Convolution):
    """hᵢ ← Wᵢhᵢ + Σⱼ eᵢⱼ Wⱼhⱼ, with Wᵢ = B + Σᵤ αᵢᵤ βᵤ for region i's share αᵢᵤ in community u."""

    def __init__(self, inputs: int, outputs: int, regions: int, communities: int) -> None:
        super().__init__(inputs, (1 + communities) * outputs, bias=False)
        self.outputs = outputs
        self.shares = Weights(torch.randn(regions, communities))

    def operator(self, adj: Tensor, cases: int) -> Tensor:
        return identity_like(adj) + random_walk(adj)

    def update(self, gathered: Tensor, operator: tuple[Tensor, Tensor]) -> Tensor:
        """`operator` comes with the region that each node is, [cases, nodes]."""
        edges, regions = operator
        shares = functional.pad(pick(self.shares(gathered), regions).relu(), (1, 0), value=1.0)
        bases = self.project(gathered).unflatten(-1, (-1, self.outputs))
        return propagate(edges, (shares[..., None] * bases).sum(2))


@architectures.register
class BrainGNN(Deep):
    """BrainGNN (Li et al. 2021): region-aware convolution and top-k pooling, for fMRI biomarkers.

    The paper's consistency loss compares the scores of every two patients of a class. Its minimum
    is at their mean, so here each patient is compared with a trained template of their class.
    Batch normalisation is left out, and the pooling vector is normalised rather than penalised.
    """

    kind: str = "braingnn"
    layers: int = Field(2, ge=1, le=8)
    communities: int = Field(4, ge=1, le=64)
    ratio: float = Field(0.5, gt=0, le=1)
    separation: float = Field(0.1, ge=0)
    """The weight of the top-k loss, which parts the scores of kept and dropped regions."""
    consistency: float = Field(0.1, ge=0)

    def build(self, layout: Layout, outputs: int) -> Model:
        return BrainGNNModel(self, layout, outputs)


class BrainGNNModel(OpeningModel):
    def __init__(self, options: BrainGNN, layout: Layout, outputs: int) -> None:
        nodes, width = layout.shape[0], options.hidden
        convolve = partial(
            RegionConv, outputs=width, regions=nodes, communities=options.communities
        )
        super().__init__(options, layout, convolve(layout.features))
        self.options = options
        self.later = nn.ModuleList(convolve(width) for _ in range(options.layers - 1))
        self.scores = nn.ModuleList(Projection(width) for _ in range(options.layers))
        self.templates = Weights(torch.full((outputs + 1, nodes), 0.5))
        self.head = Head(2 * width * options.layers, outputs)

    def forward(self, graphs: Data) -> tuple[Tensor, Tensor]:
        x, adj, scores = graphs.x, graphs.adj, []
        pooled: list[Tensor] = []
        regions = torch.arange(x.shape[1], device=x.device).expand(len(x), -1)
        penalty = x.new_zeros(len(x))
        for layer, project in zip([self.first, *self.later], self.scores, strict=True):
            edges = self.first.operator(adj, len(x)) if pooled else graphs.operator
            x = self.dropout(layer(x, (edges, regions)).relu())
            scores.append(layer_norm(project(x)))
            x, adj, index = keep_top(x, adj, scores[-1].sigmoid(), self.options.ratio)
            regions = regions.gather(1, index)
            pooled.append(mean_and_max(x))
            penalty = penalty + self.options.separation * top_k_loss(scores[-1], index)
        penalty = penalty + self.options.consistency * self._inconsistency(scores[0], graphs)
        return self.head(torch.cat(pooled, dim=1)), penalty

    def _inconsistency(self, scores: Tensor, graphs: Data) -> Tensor:
        """A target that is not a class has one template for everyone."""
        templates, y = self.templates(scores), graphs.y
        if y.is_floating_point() or y.ndim > 1:
            y = y.new_zeros(len(y), dtype=torch.long)
        own = pick(templates, y.clamp(0, templates.shape[1] - 1)[:, None])[:, 0]
        return (scores.sigmoid() - own).square().mean(1) * graphs.labelled


def top_k_loss(logits: Tensor, kept: Tensor) -> Tensor:
    """−(Σ log s over the nodes kept + Σ log(1 − s) over the rest) / nodes"""
    wanted = torch.zeros_like(logits).scatter(1, kept, 1.0)
    return functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean(1)
