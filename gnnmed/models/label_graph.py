"""Heads whose nodes are the labels of a multi-label target, joined where they occur together.

A backbone gives a score z for each label, and the logits are C·z. The classifiers C come from two
convolutions over the label graph: C = Â·(I + W·σ(conv(I))). Â keeps 1 − p of a label's weight on
itself and shares p among its neighbours. Labels are embedded as themselves, not as word vectors.
"""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import BeforeValidator, Field, SerializeAsAny
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.errors import nearest
from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import identity_like, random_walk
from gnnmed.layers.attention import GraphAttention
from gnnmed.layers.convolutions import Convolution, GCNConv
from gnnmed.models.base import Architecture, Model, architectures
from gnnmed.models.population import Population
from gnnmed.pyg import Data
from gnnmed.sections.training import Recipe

_MOST_LABELS = 100
_STEADY_RATE = 0.3
"""A rate of plain descent that the head can bear."""


class LabelGraph(Architecture):
    accepts: ClassVar[tuple[str, ...]] = ("static", "temporal", "views", "sparse")

    backbone: Annotated[SerializeAsAny[Architecture], BeforeValidator(architectures.parse)] = Field(
        default_factory=dict,
        validate_default=True,
    )
    pairs: list[tuple[str, str]] | None = None
    """Labels that are known to go together. By default they are found by a private sum."""
    threshold: float = Field(0.3, ge=0, le=1)
    """The least P(j | i) at which label i listens to label j."""
    sharing: float = Field(0.2, ge=0, lt=1)
    hidden: int = Field(16, ge=1, le=1024)

    def check(self, layout: Layout) -> None:
        if not 0 < len(layout.labels) <= _MOST_LABELS:
            raise ValueError(
                f'model.kind = "{self.kind}" needs target.kind = "labels", with {_MOST_LABELS} '
                "labels at most."
            )
        for name in (name for pair in self.pairs or [] for name in pair):
            if name not in layout.labels:
                raise ValueError(
                    f'model.pairs: "{name}" is no label. {nearest(name, layout.labels)}'
                )
        if isinstance(self.backbone, LabelGraph | Population) or not self.backbone.edges:
            raise ValueError("A backbone must be a model of one patient's graph, with its edges.")
        self.backbone.check(layout)

    def convolution(self, labels: int) -> Convolution:
        return GCNConv(labels, self.hidden)

    def operator(self, layer: Convolution, mixing: Tensor, cases: int) -> Any:
        return mixing[None]

    def build(self, layout: Layout, outputs: int) -> Model:
        return LabelGraphModel(self, layout, outputs)

    def recipe(self, layout: Layout, signal: float) -> Recipe:
        return self.backbone.recipe(layout, signal)


class LabelGraphModel(Model):
    links: Tensor
    """[labels, labels]: how strongly each label listens to each other."""
    pace: Tensor

    def __init__(self, options: LabelGraph, layout: Layout, outputs: int) -> None:
        super().__init__()
        self.options, self.layout = options, layout
        self.backbone = options.backbone.build(layout, outputs)
        for promise in ("batched", "stateless", "divisible"):
            setattr(self, promise, getattr(self.backbone, promise))
        links = torch.zeros(outputs, outputs)
        for pair in options.pairs or []:
            one, other = map(layout.labels.index, pair)
            links[one, other] = links[other, one] = options.edges and one != other
        self.register_buffer("links", links)
        self.register_buffer("pace", torch.tensor(1.0))
        self.convolution = options.convolution(outputs)
        self.classify = nn.Linear(self.convolution.outputs, outputs, bias=False)
        nn.init.zeros_(self.classify.weight)

    def tune(self, *, signal: float, centre: Tensor) -> None:
        self.backbone.tune(signal=signal, centre=centre)
        recipe = self.options.recipe(self.layout, signal)
        rate = recipe.learning_rate / (1 - recipe.momentum) * self.convolution.outputs
        if recipe.optimiser == "sgd":
            self.pace.fill_(min(1.0, (_STEADY_RATE * len(self.links) / rate) ** 0.5))

    def prepare(self, graphs: Data) -> Data:
        return self.backbone.prepare(graphs)

    @property
    def mixing(self) -> Tensor:
        """Â. A label with no neighbours keeps all of its weight."""
        shared = random_walk(self.links) * self.options.sharing
        return shared + (1 - shared.sum(1)).diag()

    def forward(self, graphs: Data) -> Tensor | tuple[Tensor, Tensor]:
        result = self.backbone(graphs)
        scores, *penalty = result if isinstance(result, tuple) else (result,)
        mixing = self.mixing
        labels = identity_like(mixing).expand(len(scores), -1, -1)
        operator = self.options.operator(self.convolution, mixing, len(scores))
        states = functional.leaky_relu(self.convolution(labels, operator), 0.2)
        classifiers = mixing @ (labels + self.pace * self.classify(states))
        logits = (classifiers @ scores[..., None])[..., 0]
        return (logits, penalty[0]) if penalty else logits


@architectures.register
class LabelGCN(LabelGraph):
    """ML-GCN (Chen et al. 2019): classifiers for several labels, from their co-occurrence."""

    kind: str = "label_gcn"


@architectures.register
class LabelGAT(LabelGraph):
    """Label-graph GAT (after Gong and Cheng 2019): attention weighted by co-occurrence."""

    kind: str = "label_gat"
    hidden: int = Field(8, ge=1, le=1024)
    heads: int = Field(2, ge=1, le=32)

    def convolution(self, labels: int) -> Convolution:
        return GraphAttention(labels, self.hidden, self.heads, weighted=True)

    def operator(self, layer: Convolution, mixing: Tensor, cases: int) -> Any:
        return layer.operator((mixing / mixing.diag()[:, None]).fill_diagonal_(0)[None], cases)
