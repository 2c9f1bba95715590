"""Models with a GCN of its own for each view of a patient."""

from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.layers.convolutions import Convolution, GCNConv
from gnnmed.layers.readout import Head, by_region
from gnnmed.models.base import Model, architectures
from gnnmed.models.stacked import Stack, Stacked, start_from_networks
from gnnmed.pyg import Data


class PerView(Stacked):
    accepts = ("views",)

    readout: Literal["regions"] = "regions"

    def convolution(self, inputs: int) -> Convolution:
        return GCNConv(inputs, self.hidden)


class ViewsModel(Model):
    def __init__(self, options: PerView, layout: Layout) -> None:
        super().__init__()
        self.layout, self.edges = layout, options.edges
        self.stacks: Any = nn.ModuleList(
            Stack(options, view.features) for view in layout.views.values()
        )
        self.widths = [view.shape[0] * options.hidden for view in layout.views.values()]

    def tune(self, *, signal: float, centre: Tensor) -> None:
        views = list(self.layout.views.values())
        centres = centre.split([view.shape[0] for view in views])
        for stack, view, own in zip(self.stacks, views, centres, strict=True):
            if view.symmetric:
                start_from_networks(stack.first.project, own[:, : view.features])

    def prepare(self, graphs: Data) -> Data:
        for at, view in enumerate(self.layout.split(graphs).values()):
            graphs[f"x{at}"], graphs[f"adj{at}"] = self.stacks[at].prepare(
                view.x, view.adj * self.edges
            )
        del graphs.x, graphs.adj
        return graphs

    def embeddings(self, graphs: Data) -> list[Tensor]:
        return [
            functional.normalize(by_region(stack(graphs[f"x{at}"], graphs[f"adj{at}"])))
            for at, stack in enumerate(self.stacks)
        ]


@architectures.register
class MultiScale(PerView):
    """Multi-scale GCN (Yao et al. 2021): a model for each atlas, trained to agree."""

    kind: str = "multiscale"
    mutual: float = Field(0.1, ge=0)
    """The weight of the penalty on the scales' disagreement about a patient."""

    def build(self, layout: Layout, outputs: int) -> Model:
        return MultiScaleModel(self, layout, outputs)


class MultiScaleModel(ViewsModel):
    def __init__(self, options: MultiScale, layout: Layout, outputs: int) -> None:
        super().__init__(options, layout)
        self.mutual = options.mutual
        self.heads = nn.ModuleList(Head(width, outputs) for width in self.widths)

    def forward(self, graphs: Data) -> tuple[Tensor, Tensor]:
        pairs = zip(self.heads, self.embeddings(graphs), strict=True)
        votes = torch.stack([head(embedding) for head, embedding in pairs], dim=1)
        disagreement = votes.var(1, correction=0).mean(1)
        return votes.sum(1) / len(self.heads) ** 0.5, self.mutual * disagreement


@architectures.register
class Fusion(PerView):
    """Attention fusion: weighs a patient's modalities by what each shows, then joins them."""

    kind: str = "fusion"

    def build(self, layout: Layout, outputs: int) -> Model:
        return FusionModel(self, layout, outputs)


class FusionModel(ViewsModel):
    def __init__(self, options: Fusion, layout: Layout, outputs: int) -> None:
        super().__init__(options, layout)
        self.scores = nn.ModuleList(Head(width, 1) for width in self.widths)
        self.head = Head(sum(self.widths), outputs)

    def shares(self, embeddings: list[Tensor]) -> Tensor:
        """The attention to each view, [cases, views]."""
        scores = [score(x) for score, x in zip(self.scores, embeddings, strict=True)]
        return torch.cat(scores, dim=1).softmax(1)

    def forward(self, graphs: Data) -> Tensor:
        embeddings = self.embeddings(graphs)
        shares = self.shares(embeddings).split(1, dim=1)
        return self.head(torch.cat([a * x for a, x in zip(shares, embeddings, strict=True)], 1))
