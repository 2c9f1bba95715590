"""A study's model with all that surrounds it. Its state is what the coordinator sends to sites."""

import copy
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from gnnmed.adaptation.site import SiteLayer
from gnnmed.chunks import Chunk, groups, load_chunk
from gnnmed.clusters import sample_clusters
from gnnmed.layers.products import Linear
from gnnmed.layers.weights import Weights
from gnnmed.models.base import Model
from gnnmed.patients import Patient
from gnnmed.pyg import Data
from gnnmed.records.labelling import pooled
from gnnmed.study import Study
from gnnmed.uncertainty.ensemble import Ensemble

_BATCHED = nn.Linear, Linear, Weights


class Network(nn.Module):
    centre: Tensor
    spread: Tensor
    adj: Tensor | None
    threshold: Tensor
    """The largest nonconformity that a conformal set admits: one number, or one for each class."""
    temperature: Tensor
    prior: Tensor
    fences: Tensor
    """The least and the greatest distance from the centre of a familiar case. Equal if unknown."""

    def __init__(self, study: Study) -> None:
        super().__init__()
        self.study, self.layout, self.task = study, study.layout, study.target
        self._edges = study.model.edges
        size, outputs = study.uncertainty.ensemble, study.target.outputs
        members = [study.model.build(self.layout, outputs) for _ in range(size)]
        bagged = self.layout.dense and not study.private
        self.model = Ensemble(members, bagged=bagged) if size > 1 else members[0]
        pretraining = study.pretraining
        self.pretext = pretraining.build(self.layout, self.model) if pretraining else None
        self.site = SiteLayer(study, self.model)
        shape = (self.layout.nodes or 1, self.layout.features)
        self.register_buffer("centre", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(shape))
        strata = (len(self.task.strata),) if study.uncertainty.classwise else ()
        self.register_buffer("threshold", torch.ones(strata))
        self.register_buffer("temperature", torch.tensor(1.0))
        self.register_buffer("prior", self.task.first_prior())
        self.register_buffer("fences", torch.zeros(2))
        self.register_buffer("adj", self.layout.adj, persistent=False)
        self.batched = self.layout.dense and self.model.batched
        if self.batched:
            _check_layers(self.model)

    @property
    def size(self) -> int:
        return sum(weights.numel() for weights in self.parameters())

    def chunks(self, patients: Sequence[Patient]) -> Iterator[Chunk]:
        """The patients' graphs as built, in batches that this network can take."""
        for group in groups(patients, batched=self.batched):
            yield load_chunk(group, dense=self.layout.dense)

    def standardise(self, x: Tensor) -> Tensor:
        if self.layout.steps:
            return (x - self.centre[:, None]) / self.spread[:, None]
        return (x - self.centre) / self.spread

    def prepare(self, graphs: Data) -> Data:
        """All the work on `graphs` that depends on buffers but not on weights."""
        return self.ready(self.inputs(graphs))

    def inputs(self, graphs: Data) -> Data:
        """Graphs as built → as the model is given them, with the mean patient at zero."""
        graphs = copy.copy(graphs)
        graphs.x = self.standardise(graphs.x)
        graphs.x = self.site.harmonise(graphs)
        if self.adj is not None:
            graphs.adj = self.adj[None]
        if not self._edges:
            _cut_edges(graphs)
        return graphs

    def ready(self, inputs: Data) -> Data:
        if self.pretext:
            self.pretext.prepare(self.model, inputs)
        graphs = self._fresh_model().prepare(inputs)
        if len(self.prior):
            graphs.prior = self.prior[None]
        return graphs

    def forward(self, graphs: Data, member: int | None = None) -> tuple[Tensor, Tensor | float]:
        """The outputs for prepared graphs, and the model's penalty for each case."""
        model = self._fresh_model()
        result = (model if member is None else model.members[member])(graphs)
        outputs, penalty = result if isinstance(result, tuple) else (result, 0.0)
        if self.task.per == "patient" and not self.training:
            outputs = pooled(outputs, graphs.person)
        outputs = self.task.place(outputs, self.prior) / self.temperature
        return outputs if self.site.offset is None else outputs + self.site.offset, penalty

    def loss(self, graphs: Data) -> Tensor:
        """[cases]"""
        if self.training and self.model.divisible:
            graphs = sample_clusters(graphs, self.study.training.cluster, self.model.parameters())
        losses = [self._member_loss(graphs, at) for at in range(len(self.model.members))]
        return (torch.stack(losses, dim=1) * graphs.get("bag", 1)).sum(1)

    def _member_loss(self, graphs: Data, member: int) -> Tensor:
        outputs, penalty = self.site.aligned(self.model, graphs, lambda: self(graphs, member))
        return self.task.loss(outputs, graphs) * graphs.labelled + penalty

    def _fresh_model(self) -> Model:
        """The model, or a copy to use once, through whose weights gradients flow to the model's.

        Whatever a patient leaves in the copy's buffers, attributes or weights goes with it.
        """
        if self.batched or self.model.stateless:
            return self.model
        return copy.deepcopy(self.model, {id(w): w.clone() for w in self.model.parameters()})


def _cut_edges(graphs: Data) -> None:
    if "adj" in graphs:
        graphs.adj = torch.zeros_like(graphs.adj)
    if "edge_index" in graphs:
        graphs.edge_index = graphs.edge_index[:, :0]


def _check_layers(model: nn.Module) -> None:
    for name, layer in model.named_modules():
        if list(layer.parameters(recurse=False)) and type(layer) not in _BATCHED:
            raise ValueError(
                f'Layer "{name}" is a {type(layer).__name__}, but a batched model keeps its '
                "weights in nn.Linear and Weights only. Set batched = False on the model."
            )
