"""What every kind of target provides."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from gnnmed.graphs.base import Layout
from gnnmed.pyg import Data
from gnnmed.records.record import Record
from gnnmed.registry import Kind, Registry
from gnnmed.tasks.histograms import Array, fluctuation

if TYPE_CHECKING:
    from pandas import DataFrame


class Chart(NamedTuple):
    title: str
    caption: str
    axes: tuple[str, str]
    lines: dict[str, tuple[Any, Any]]
    """The x and the y of each line, by its name. One called "" is a dotted reference."""


class Task(Kind):
    """The `[target]` table of a study. Methods that take outputs treat each case by itself."""

    headline: ClassVar[str]
    """The metric that summaries lead with."""
    lower_is_better: ClassVar[bool] = False
    """Of the headline."""
    tempered: ClassVar[bool] = False
    """Whether the outputs are logits, which a temperature may scale to lower the `loss`."""
    per_node: ClassVar[bool] = False
    """Whether the outputs are [nodes, outputs]. Methods still give one value for each case."""
    default_model: ClassVar[str | None] = None
    """The kind of model for a study that names none. It overrules the builder's."""

    per: Literal["record", "patient"] = "record"
    """Whose the label is. A patient's holds for all their cases, which get one prediction."""
    baseline_model: ClassVar[str] = "linear"
    """The kind of model that the simulator runs beside a study's, on dense graphs."""

    def check(self, layout: Layout) -> None:
        """Raise a `ValueError` for graphs that cannot have this target."""

    def label(self, case: Data, record: Record) -> bool:
        """Whether a case has a label of its own. A task may set `y` here, from the `frame`."""
        return case.y is not None

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The table's columns that `encode` reads, by the study's names."""

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @abstractmethod
    def encode(self, record: Record) -> Tensor | None:
        """A record's label, or None if it has none. A bad label is an `InputError`."""

    @abstractmethod
    def blank(self) -> Tensor:
        """A value that fills the place of a missing label, and is never scored."""

    @abstractmethod
    def loss(self, outputs: Tensor, graphs: Data) -> Tensor:
        """[cases]"""

    @abstractmethod
    def nonconformity(self, outputs: Tensor, graphs: Data) -> Tensor:
        """[cases], from 0 to 1: how badly the outputs fit the true label.

        A case with many labels may give [cases, scores], which count equally. NaN is no score.
        """

    @property
    @abstractmethod
    def tally_size(self) -> int: ...

    @abstractmethod
    def tally(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> Tensor:
        """[cases, tally_size], rows of norm one at most: what a case adds to the evaluation."""

    @abstractmethod
    def read(self, tally: Tensor) -> dict[str, float | None]:
        """Metrics from a noised sum of tallies. One that cannot be formed is None."""

    @abstractmethod
    def report(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> dict[str, Any]:
        """The columns of `predictions.csv`, with a value for each case."""

    @abstractmethod
    def metrics(self, predictions: "DataFrame") -> dict[str, float | None]:
        """Exact metrics from the labelled rows that `report` gave."""

    def headline_of(self, predictions: "DataFrame") -> float | None:
        return None if predictions.empty else self.metrics(predictions)[self.headline]

    @property
    def label_names(self) -> tuple[str, ...]:
        """The name of each output, if each is a label that a case may have beside the others."""
        return ()

    def first_prior(self) -> Tensor:
        """What is taken to be typical of the target until the sites have been asked.

        Prepared graphs carry it as `prior`, [1, …]. If it is empty, the sites are not asked.
        """
        return torch.zeros(0)

    def summary(self, y: Tensor) -> Tensor:
        """[cases, size], rows of norm one at most: what each label tells of the prior."""
        raise NotImplementedError

    def prior(self, total: Tensor, noise: float) -> Tensor:
        """From a noised sum of summaries."""
        raise NotImplementedError

    def place(self, outputs: Tensor, prior: Tensor) -> Tensor:
        """A model's outputs, which start near zero, on the target's own scale."""
        return outputs

    @property
    def truth_columns(self) -> list[str]:
        """The columns of `report` that repeat the label. They are emptied where there is none."""
        return ["label"]

    @property
    def strata(self) -> list[str]:
        """The classes, if each may have a conformal threshold of its own. `y` says which."""
        return []

    def undecided(self, outputs: Tensor, threshold: Tensor) -> Tensor | None:
        """[cases]: whether the conformal set leaves the answer open, so a clinician should look."""
        return None

    @property
    def tally_unit(self) -> Tensor:
        """[tally_size]: the most that a case adds to each value. Too much only widens intervals."""
        return torch.ones(self.tally_size)

    def resample(self, tally: Tensor, normal: Tensor) -> Tensor:
        """Tallies that other patients might have given. `normal` is [draws, tally_size] noise."""
        moved = normal * (tally.abs() * self.tally_unit).sqrt()
        if (variances := self.bin_variances(tally)) is not None:
            bins = variances.size
            moved[:, :bins] = fluctuation(variances, normal[:, :bins]) * self.tally_unit[:bins]
        return tally + moved

    def bin_variances(self, tally: Tensor) -> Array | None:
        """[…, bins]: the variances of the counts, if a tally begins with histograms of bumps."""
        return None

    def chances(self, outputs: Tensor) -> Tensor | None:
        """Probabilities that add up to one along the last axis, if the outputs stand for any.

        The first axis is that of `outputs`. Uncertainty is their entropy; without them, it is the
        spread of the outputs.
        """
        return None

    def explained(self, outputs: Tensor, graphs: Data) -> Tensor:
        """The numbers whose sum an explanation accounts for. It may not read the label."""
        return outputs

    def curves(self, predictions: "DataFrame") -> dict[str, tuple[Any, Any]]:
        """The truth and the probabilities of each yes-or-no question, from `report`'s rows."""
        return {}

    def chart(self, predictions: "DataFrame") -> Chart | None:
        """A figure for the report, from `report`'s rows, where `curves` has none to give."""
        return None

    def histograms(self, tally: Tensor) -> dict[str, Tensor]:
        """The same from a tally: [2, bins] counts of no and of yes, in equal bins from 0 to 1."""
        return {}

    def artefacts(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> list[dict[str, bytes]]:
        """For each case, results too large for a table, such as a mask, by their file's suffix."""
        return []


tasks: Registry[Task] = Registry("gnnmed.tasks", default="classes")
