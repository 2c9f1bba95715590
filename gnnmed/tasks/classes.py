"""One of two or more classes. With two, the second is the positive one."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import ConfigDict, Field, field_validator, model_validator
from torch import Tensor
from torch.nn import functional

from gnnmed.errors import nearest
from gnnmed.pyg import Data
from gnnmed.readers.cells import fold
from gnnmed.records.record import Record
from gnnmed.tasks.base import Task, tasks
from gnnmed.tasks.curves import Curve
from gnnmed.tasks.histograms import Array, bumps, counts_of, settled
from gnnmed.tasks.measures import mean_of_known, share
from gnnmed.tasks.priors import balanced, shares

if TYPE_CHECKING:
    from pandas import DataFrame

_COVERED, _EXTRA, _CALLS = 0.36, 0.25, 0.38
"""The weights of the counts in a tally; the histograms have the rest of its norm."""


@tasks.register
class Classes(Task):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    headline = "auc"
    tempered = True

    kind: str = "classes"
    column: str
    classes: list[str] = Field(min_length=2, max_length=1000)
    weights: Literal["balanced"] | dict[str, Annotated[float, Field(gt=0)]] = {}
    """In the loss: by class, where the rest have one, or from the classes' noised shares."""

    @model_validator(mode="after")
    def _weights_name_classes(self) -> Self:
        for name in self.weights if isinstance(self.weights, dict) else []:
            if name not in self.classes:
                raise ValueError(f'weights: "{name}" is no class. {nearest(name, self.classes)}')
        return self

    @field_validator("classes")
    @classmethod
    def _names_are_usable(cls, classes: list[str]) -> list[str]:
        if len({fold(name) for name in classes}) < len(classes):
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
        position = record.category(self.column, self.classes, "class")
        return None if position is None else torch.tensor(position)

    def blank(self) -> Tensor:
        return torch.tensor(0)

    def logits(self, outputs: Tensor) -> Tensor:
        return functional.pad(outputs, (1, 0)) if self.outputs == 1 else outputs

    def loss(self, outputs: Tensor, graphs: Data) -> Tensor:
        weights = None
        if self.weights == "balanced":
            weights = balanced(graphs.prior[0])
        elif self.weights:
            weights = balanced(
                1 / outputs.new_tensor([self.weights.get(c, 1) for c in self.classes])
            )
        return functional.cross_entropy(self.logits(outputs), graphs.y, weights, reduction="none")

    def first_prior(self) -> Tensor:
        """Each class's share."""
        return torch.ones(len(self.classes) * (self.weights == "balanced")) / len(self.classes)

    def summary(self, y: Tensor) -> Tensor:
        return functional.one_hot(y, len(self.classes)).float()

    def prior(self, total: Tensor, noise: float) -> Tensor:
        return shares(total, noise)

    def nonconformity(self, outputs: Tensor, graphs: Data) -> Tensor:
        return 1 - self.chances(outputs).gather(1, graphs.y[:, None])[:, 0]

    def chances(self, outputs: Tensor) -> Tensor:
        return self.logits(outputs).softmax(1)

    def explained(self, outputs: Tensor, graphs: Data) -> Tensor:
        """The logit of the second of two classes, or the likeliest class's lead over the mean."""
        return outputs[:, 0] if self.outputs == 1 else outputs.amax(1) - outputs.mean(1)

    @property
    def strata(self) -> list[str]:
        return self.classes

    def _sets(self, chances: Tensor, threshold: Tensor) -> Tensor:
        """[cases, classes]. A set always holds the likeliest class."""
        return (1 - chances <= threshold) | (chances == chances.amax(1, keepdim=True))

    def undecided(self, outputs: Tensor, threshold: Tensor) -> Tensor:
        return self._sets(self.chances(outputs), threshold).sum(1) > 1

    # A tally has three pieces: a histogram of each scored class's probability, for the cases that
    # are of it and those that are not; three counts of the sets; and, with more than two classes,
    # each class's cases that were found, those that were missed and those wrongly given to it.

    @property
    def _bins(self) -> int:
        return 100 if len(self.classes) <= 10 else 20

    @property
    def _pieces(self) -> list[int]:
        return [self.outputs * 2 * self._bins, 3, 3 * self.outputs * (self.outputs > 1)]

    @property
    def _curve_weight(self) -> float:
        calls = 2 * _CALLS**2 * (self.outputs > 1)
        return ((1 - _COVERED**2 - _EXTRA**2 - calls) / self.outputs) ** 0.5

    @property
    def tally_size(self) -> int:
        return sum(self._pieces)

    @property
    def tally_unit(self) -> Tensor:
        curves, _, calls = self._pieces
        weights = [self._curve_weight, _COVERED, _EXTRA, _CALLS]
        return torch.from_numpy(np.repeat(weights, [curves, 2, 1, calls]))

    def tally(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> Tensor:
        chances, count = self.chances(outputs), len(self.classes)
        truth, called = (functional.one_hot(at, count) for at in (graphs.y, chances.argmax(1)))
        side = functional.one_hot(truth[:, self._scored], 2)
        curves = side[..., None] * bumps(chances[:, self._scored], self._bins)[:, :, None]
        sets = self._sets(chances, threshold)
        covered, extra = (sets * truth).sum(1), (sets.sum(1) - 1) / (count - 1)
        pieces = [curves.flatten(1), torch.stack([covered, 1 - covered, extra], dim=1)]
        if self.outputs > 1:
            pieces += [truth * called, truth * (1 - called), (1 - truth) * called]
        return torch.cat(pieces, dim=1) * self.tally_unit.to(chances)

    def _counts(self, tally: Tensor) -> tuple[Array, Array, Array]:
        values, curves = (tally / self.tally_unit).numpy(), self._pieces[0]
        histograms = counts_of(values[:curves].reshape(self.outputs, 2, self._bins))
        return histograms, values[curves : curves + 3], values[curves + 3 :].reshape(3, -1)

    def bin_variances(self, tally: Tensor) -> Array:
        # The same patients stand behind every class's curve, so the curves err together.
        return settled(self._counts(tally)[0]) * min(self.outputs, 2)

    def histograms(self, tally: Tensor) -> dict[str, Tensor]:
        names = [self.classes[index] for index in self._scored]
        return dict(zip(names, torch.from_numpy(self._counts(tally)[0]), strict=True))

    def read(self, tally: Tensor) -> dict[str, float | None]:
        histograms, (covered, missed, extra), calls = self._counts(tally)
        extra = share(extra, covered + missed - extra)
        return {
            **self._measures([Curve.binned(pair) for pair in histograms], calls),
            "coverage": share(covered, missed),
            "set_size": None if extra is None else 1 + extra * (len(self.classes) - 1),
        }

    def _measures(self, curves: list[Curve], calls: Array) -> dict[str, float | None]:
        """With more than two classes, each but the accuracy is a mean over classes."""
        if self.outputs == 1:
            confusion = curves[0].confusion()
            calls = np.array([confusion.diagonal(), confusion.flat[1:3], confusion.flat[2:0:-1]])
        found, missed, mistaken = calls
        cleared = found.sum() + missed.sum() - found - missed - mistaken
        recall = [share(*pair) for pair in zip(found, missed, strict=True)]
        each = [curve.measures() for curve in curves]
        means = {name: mean_of_known([row[name] for row in each]) for name in each[0]}
        return {
            "auc": means.pop("auc"),
            "auprc": means.pop("auprc"),
            "accuracy": share(found.sum(), missed.sum()),
            "balanced_accuracy": mean_of_known(recall)
            if recall.count(None) < len(recall) - 1
            else None,
            "sensitivity": mean_of_known([recall[at] for at in self._scored]),
            "specificity": mean_of_known([share(cleared[at], mistaken[at]) for at in self._scored]),
            **means,
        }

    def report(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> dict[str, Any]:
        chances = self.chances(outputs)
        return {
            "label": [self.classes[index] for index in graphs.y.tolist()],
            **{f"p_{name}": chances[:, at].tolist() for at, name in enumerate(self.classes)},
            "set": [
                "|".join(name for name, held in zip(self.classes, row, strict=True) if held)
                for row in self._sets(chances, threshold).tolist()
            ],
            "prediction": [self.classes[index] for index in chances.argmax(1).tolist()],
        }

    def curves(self, predictions: "DataFrame") -> dict[str, tuple[Any, Any]]:
        labels = predictions["label"].to_numpy()
        names = [self.classes[index] for index in self._scored]
        return {name: (labels == name, predictions[f"p_{name}"].to_numpy()) for name in names}

    def metrics(self, predictions: "DataFrame") -> dict[str, float | None]:
        labels = predictions["label"].tolist()
        place = {name: at for at, name in enumerate(self.classes)}
        truth = np.array([place[label] for label in labels], int)
        chances = np.stack([predictions[f"p_{name}"].to_numpy(float) for name in self.classes], 1)
        called = chances.argmax(1)
        right = truth == called
        sides = (truth[right], truth[~right], called[~right])
        calls = np.array([np.bincount(side, minlength=len(place)) for side in sides], float)
        curves = [Curve.exact(truth == at, chances[:, at]) for at in self._scored]
        sets = [text.split("|") for text in predictions["set"].tolist()]
        return {
            **self._measures(curves, calls),
            "coverage": mean_of_known([a in b for a, b in zip(labels, sets, strict=True)]),
            "set_size": mean_of_known([len(held) for held in sets]),
        }
