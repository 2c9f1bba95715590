"""One of two or more classes. With two, the second is the positive one."""

from typing import TYPE_CHECKING, Any

import torch
from pydantic import ConfigDict, Field, field_validator
from torch import Tensor
from torch.nn import functional
from torch_geometric.data import Data

from gnnmed.errors import nearest
from gnnmed.record import Record
from gnnmed.tasks.base import Task, tasks
from gnnmed.tasks.measures import exact_auc, histogram_auc, mean_of_known, one_hot_bins, share

if TYPE_CHECKING:
    from pandas import DataFrame

_BINS = 16
_COUNTS = 0.4
"""The weight of each pair of counts in a tally; the score histograms have the rest of its norm."""


@tasks.register
class Classes(Task):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    headline = "auc"

    kind: str = "classes"
    column: str
    classes: list[str] = Field(min_length=2, max_length=1000)

    @field_validator("classes")
    @classmethod
    def _names_are_usable(cls, classes: list[str]) -> list[str]:
        if len({name.casefold() for name in classes}) < len(classes):
            raise ValueError("Two classes have the same name.")
        if any(not name or "|" in name for name in classes):
            raise ValueError('A class needs a name without "|", which joins the classes of a set.')
        return classes

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def outputs(self) -> int:
        return len(self._scored)

    @property
    def _scored(self) -> list[int]:
        """The classes that have a logit, and a ROC curve, of their own."""
        return [1] if len(self.classes) == 2 else list(range(len(self.classes)))

    def encode(self, record: Record) -> Tensor | None:
        label = record.fields[self.column]
        if label is None:
            return None
        names = [name.casefold() for name in self.classes]
        if label.casefold() not in names:
            mend = f"Or map it under columns.{self.column}.values in the cohort file."
            raise record.error(f'"{label}" is not a class. {nearest(label, self.classes)}', mend)
        return torch.tensor(names.index(label.casefold()))

    def blank(self) -> Tensor:
        return torch.tensor(0)

    def logits(self, outputs: Tensor) -> Tensor:
        return functional.pad(outputs, (1, 0)) if self.outputs == 1 else outputs

    def loss(self, outputs: Tensor, graphs: Data) -> Tensor:
        return functional.cross_entropy(self.logits(outputs), graphs.y, reduction="none")

    def nonconformity(self, outputs: Tensor, graphs: Data) -> Tensor:
        return 1 - self.logits(outputs).softmax(1).gather(1, graphs.y[:, None])[:, 0]

    def _sets(self, chances: Tensor, threshold: Tensor) -> Tensor:
        """[cases, classes]. A set always holds the likeliest class."""
        return (1 - chances <= threshold) | (chances == chances.amax(1, keepdim=True))

    @property
    def tally_size(self) -> int:
        return self.outputs * 2 * _BINS + 4

    def tally(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> Tensor:
        chances = self.logits(outputs).softmax(1)
        truth = functional.one_hot(graphs.y, len(self.classes))[:, self._scored]
        scores = one_hot_bins(chances[:, self._scored], _BINS)
        histograms = functional.one_hot(truth, 2)[..., None] * scores[:, :, None]
        right = chances.argmax(1) == graphs.y
        covered = self._sets(chances, threshold).gather(1, graphs.y[:, None])[:, 0]
        counts = torch.stack([right, ~right, covered, ~covered], dim=1)
        weight = ((1 - 2 * _COUNTS**2) / self.outputs) ** 0.5
        return torch.cat([histograms.flatten(1) * weight, counts * _COUNTS], dim=1)

    def read(self, tally: Tensor) -> dict[str, float | None]:
        right, wrong, covered, missed = tally[-4:].tolist()
        histograms = tally[:-4].view(self.outputs, 2, _BINS).numpy()
        return {
            "auc": mean_of_known([histogram_auc(*pair) for pair in histograms]),
            "accuracy": share(right, wrong),
            "coverage": share(covered, missed),
        }

    def report(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> dict[str, Any]:
        chances = self.logits(outputs).softmax(1)
        return {
            "label": [self.classes[index] for index in graphs.y.tolist()],
            **{f"p_{name}": chances[:, at].tolist() for at, name in enumerate(self.classes)},
            "set": [
                "|".join(name for name, held in zip(self.classes, row, strict=True) if held)
                for row in self._sets(chances, threshold).tolist()
            ],
        }

    def curves(self, predictions: "DataFrame") -> dict[str, tuple[Any, Any]]:
        """The truth and the scores of each class that has a ROC curve."""
        names = [self.classes[index] for index in self._scored]
        return {name: (predictions["label"] == name, predictions[f"p_{name}"]) for name in names}

    def metrics(self, predictions: "DataFrame") -> dict[str, float | None]:
        chances = predictions[[f"p_{name}" for name in self.classes]].to_numpy()
        labels = predictions["label"].tolist()
        guesses = [self.classes[index] for index in chances.argmax(1)]
        sets = [text.split("|") for text in predictions["set"].tolist()]
        return {
            "auc": mean_of_known([exact_auc(*pair) for pair in self.curves(predictions).values()]),
            "accuracy": mean_of_known([a == b for a, b in zip(labels, guesses, strict=True)]),
            "coverage": mean_of_known([a in b for a, b in zip(labels, sets, strict=True)]),
            "set_size": mean_of_known([len(held) for held in sets]),
        }
