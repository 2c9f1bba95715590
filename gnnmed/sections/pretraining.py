"""Learning from patients who have no label, before learning from those who do."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import identity_like
from gnnmed.layers.weights import linear
from gnnmed.models.base import Model
from gnnmed.models.stacked import StackedModel
from gnnmed.options import Options
from gnnmed.pyg import Data
from gnnmed.sections.training import Recipe

if TYPE_CHECKING:
    from gnnmed.study import Study


class Pretext(nn.Module):
    """A loss that needs no label and only one patient's graph."""

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        self.nodes = layout.shape[0]

    def prepare(self, model: Model, graphs: Data) -> None:
        """Add what `forward` needs to graphs that the model has not yet prepared."""


class AutoEncoder(Pretext):
    """Kipf and Welling 2016: σ(zᵢ·zⱼ) says whether i and j are joined.

    Patients may all have the same edges, so each node's features are decoded too.
    """

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__(layout, width)
        self.embed, self.decode = linear(width, width), linear(width, layout.features)

    def prepare(self, model: Model, graphs: Data) -> None:
        graphs.features, graphs.joined = graphs.x, graphs.adj != 0

    def forward(self, model: StackedModel, graphs: Data) -> Tensor:
        states = model.states(graphs)[:, : self.nodes]
        z = self.embed(states)
        logits = z @ z.mT / z.shape[2] ** 0.5
        apart = ~graphs.joined & ~identity_like(logits).bool()
        missed = _mean_where(functional.softplus(-logits), graphs.joined)
        invented = _mean_where(functional.softplus(logits), apart)
        misread = (self.decode(states) - graphs.features).square().mean((1, 2))
        return (missed + invented) / 2 + misread


class Infomax(Pretext):
    """Veličković et al. 2019: σ(hᵢ·W·s) tells the graph's own nodes from those of a false graph.

    The false graph is the same patient's, with the features dealt to other nodes.
    """

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__(layout, width)
        self.compare = linear(width, width, bias=False)
        self.order = np.random.RandomState(0).permutation(self.nodes).tolist()

    def prepare(self, model: Model, graphs: Data) -> None:
        graphs.shuffled = model.prepare(Data(x=graphs.x[:, self.order], adj=graphs.adj)).x

    def forward(self, model: StackedModel, graphs: Data) -> Tensor:
        true, false = (
            model.states(graphs),
            model.states(Data(x=graphs.shuffled, adj=graphs.get("adj"))),
        )
        summary = self.compare(true.mean(1).sigmoid())[..., None]
        losses = functional.softplus(-true @ summary) + functional.softplus(false @ summary)
        return losses.mean((1, 2)) / 2


def _mean_where(values: Tensor, chosen: Tensor) -> Tensor:
    return (values * chosen).sum((1, 2)) / chosen.sum((1, 2)).clamp(min=1)


_PRETEXTS = {"autoencoder": AutoEncoder, "infomax": Infomax}


class Pretraining(Options):
    """The `[pretraining]` table of a study."""

    kind: Literal["autoencoder", "infomax"]
    share: float = Field(0.3, ge=0.001, le=0.7)
    """Of the training patients' budget."""
    steps: int = Field(20, ge=1, le=100_000)
    learning_rate: float = Field(0.01, gt=0)

    @property
    def recipe(self) -> Recipe:
        """The clip is below any patient's gradient, so that none of it goes unused."""
        return Recipe(self.steps, 0.01, self.learning_rate, "adam")

    def check(self, study: "Study") -> None:
        with torch.random.fork_rng(devices=[]):
            model = study.model.build(study.layout, study.target.outputs)
        if not isinstance(model, StackedModel):
            raise ValueError(
                f'Pre-training needs a stack of convolutions on graphs of one size, such as "gcn", '
                f'and model.kind is "{study.model.kind}". Change it, or remove [pretraining].'
            )
        barred = {
            "training.sampling": study.training.sampling < 1,
            "uncertainty.ensemble": study.uncertainty.ensemble > 1,
            f'strategy.kind = "{study.strategy.kind}"': study.strategy.remembers,
        }
        if found := [key for key, used in barred.items() if used]:
            raise ValueError(f"[pretraining] does not go with {' or '.join(found)}. Remove one.")

    def build(self, layout: Layout, model: nn.Module) -> Pretext:
        assert isinstance(model, StackedModel)
        return _PRETEXTS[self.kind](layout, model.stack.width)


@contextmanager
def keeping_readout(model: nn.Module) -> Iterator[None]:
    """Undo what pre-training does to the read-out, which gets nothing from it but noise."""
    readout = model.get_submodule("readout")
    state = copy.deepcopy(readout.state_dict())
    yield
    readout.load_state_dict(state)
