"""Several findings at once, each present, absent or not annotated."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from pydantic import ConfigDict, Field, field_validator
from torch import Tensor
from torch.nn import functional

from gnnmed.pyg import Data
from gnnmed.readers.cells import NOT_AVAILABLE, fold
from gnnmed.records.record import Record
from gnnmed.tasks.base import Task, tasks
from gnnmed.tasks.curves import Curve
from gnnmed.tasks.histograms import Array, bumps, counts_of, settled
from gnnmed.tasks.measures import mean_of_known, share
from gnnmed.tasks.priors import balanced, shares

if TYPE_CHECKING:
    from pandas import DataFrame

UNKNOWN = -1
_NONE = "none"
_BINS = 40
_COVERED, _SIZE = 0.3, 0.2
"""The weights of the counts in a tally; the histograms have the rest of its norm."""


@tasks.register
class Labels(Task):
    """`y` is [labels]: 1, 0 or `UNKNOWN`. A conformal set should hold every true label."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    headline = "auc"
    tempered = True

    kind: str = "labels"
    labels: list[str] = Field(min_length=2, max_length=500)
    column: str | None = None
    """Lists a record's labels. Without it, each label is a column of yes, no or blank."""
    weights: Literal["balanced"] | None = None

    @field_validator("labels")
    @classmethod
    def _names_are_usable(cls, labels: list[str]) -> list[str]:
        if len({fold(name) for name in labels}) < len(labels):
            raise ValueError("Two labels have the same name.")
        if any(fold(name) in ("", _NONE) or re.search(r"[|;,]|^\?", name) for name in labels):
            raise ValueError('A label cannot be "none", begin with "?", or hold "|", ";" or ",".')
        return labels

    @property
    def columns(self) -> list[str]:
        return [self.column] if self.column else self.labels

    @property
    def outputs(self) -> int:
        return len(self.labels)

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(self.labels)

    def encode(self, record: Record) -> Tensor | None:
        if self.column:
            answers = self._listed(record, self.column)
        else:
            answers = [record.category(name, ["no", "yes"], "value") for name in self.labels]
        if all(answer is None for answer in answers):
            return None
        return torch.tensor([UNKNOWN if answer is None else answer for answer in answers])

    def _listed(self, record: Record, column: str) -> list[int | None]:
        """`MI|?HYP` says that MI is present, HYP was not looked for, and the rest are absent."""
        text = record.fields[column]
        if text is None or (text.casefold() in NOT_AVAILABLE and text not in self.labels):
            return []
        answers: list[int | None] = [0] * self.outputs
        for item in map(str.strip, re.split("[|;,]", text)):
            if fold(item) not in ("", _NONE):
                alone = replace(record, fields={column: item.removeprefix("?")})
                at = alone.category(column, self.labels, "label")
                if at is not None and answers[at] != 1:
                    answers[at] = None if item.startswith("?") else 1
        return answers

    def blank(self) -> Tensor:
        return torch.full((self.outputs,), UNKNOWN)

    def first_prior(self) -> Tensor:
        """Each label's shares of no and of yes."""
        return torch.full((self.outputs, 2), 0.5)

    def summary(self, y: Tensor) -> Tensor:
        return _sides(y).flatten(1) / self.outputs**0.5

    def prior(self, total: Tensor, noise: float) -> Tensor:
        return shares(total.view(-1, 2) * self.outputs**0.5, noise * self.outputs**0.5)

    def place(self, outputs: Tensor, prior: Tensor) -> Tensor:
        return outputs if self.weights else outputs + prior[:, 1].logit()

    def loss(self, outputs: Tensor, graphs: Data) -> Tensor:
        sides = _sides(graphs.y) * (balanced(graphs.prior) if self.weights else 1)
        return (sides * functional.softplus(torch.stack([outputs, -outputs], -1))).sum((1, 2))

    def chances(self, outputs: Tensor) -> Tensor:
        return torch.stack([-outputs, outputs], dim=-1).sigmoid()

    def explained(self, outputs: Tensor, graphs: Data) -> Tensor:
        """The logit of the likeliest label."""
        return outputs.amax(1)

    def nonconformity(self, outputs: Tensor, graphs: Data) -> Tensor:
        return ((1 - outputs.sigmoid()) * (graphs.y == 1)).amax(1)

    def _sets(self, outputs: Tensor, threshold: Tensor) -> Tensor:
        return (1 - outputs.sigmoid() <= threshold) | (outputs > 0)

    def undecided(self, outputs: Tensor, threshold: Tensor) -> Tensor:
        return (self._sets(outputs, threshold) & (outputs <= 0)).any(1)

    @property
    def tally_size(self) -> int:
        return self.outputs * 2 * _BINS + 3

    @property
    def tally_unit(self) -> Tensor:
        curve = ((1 - _COVERED**2 - _SIZE**2) / self.outputs) ** 0.5
        return torch.from_numpy(np.repeat([curve, _COVERED, _SIZE], [self.tally_size - 3, 2, 1]))

    def tally(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> Tensor:
        # The root spreads out the low probabilities that rare labels get.
        curves = _sides(graphs.y)[..., None] * bumps(outputs.sigmoid().sqrt(), _BINS)[:, :, None]
        sets = self._sets(outputs, threshold)
        covered = (sets | (graphs.y != 1)).all(1)
        counts = torch.stack([covered, ~covered, sets.float().mean(1)], dim=1)
        return torch.cat([curves.flatten(1), counts], dim=1) * self.tally_unit.to(outputs)

    def _counts(self, tally: Tensor) -> Array:
        return counts_of((tally / self.tally_unit)[:-3].view(-1, 2, _BINS).numpy())

    def bin_variances(self, tally: Tensor) -> Array:
        return settled(self._counts(tally))

    def histograms(self, tally: Tensor) -> dict[str, Tensor]:
        running = np.pad(self._counts(tally).cumsum(-1), [(0, 0), (0, 0), (1, 0)])
        edges = np.linspace(0, 1, _BINS + 1)
        even = np.apply_along_axis(lambda row: np.interp(edges**0.5, edges, row), -1, running)
        return dict(zip(self.labels, torch.from_numpy(np.diff(even)), strict=True))

    def read(self, tally: Tensor) -> dict[str, float | None]:
        covered, missed, size = (tally / self.tally_unit)[-3:].tolist()
        chance = ((np.arange(_BINS) + 0.5) / _BINS) ** 2
        held = share(size, covered + missed - size)
        return {
            **self._measures([Curve(no, yes, chance) for no, yes in self._counts(tally)]),
            "coverage": share(covered, missed),
            "set_size": held and held * self.outputs,
        }

    def _measures(self, curves: list[Curve]) -> dict[str, float | None]:
        """Means over the labels that can be scored, and each one's AUC."""
        each = [curve.measures() for curve in curves]
        return {
            **{name: mean_of_known([row[name] for row in each]) for name in each[0]},
            **{f"auc_{name}": row["auc"] for name, row in zip(self.labels, each, strict=True)},
        }

    def report(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> dict[str, Any]:
        chances = outputs.sigmoid()
        return {
            "label": self._joined(graphs.y),
            **{f"p_{name}": chances[:, at].tolist() for at, name in enumerate(self.labels)},
            "set": self._joined(self._sets(outputs, threshold)),
            "prediction": self._joined(outputs > 0),
        }

    def _joined(self, answers: Tensor) -> list[str]:
        return [
            "|".join("?" * (a == UNKNOWN) + n for n, a in zip(self.labels, row, strict=True) if a)
            or _NONE
            for row in answers.tolist()
        ]

    def _parted(self, predictions: "DataFrame", column: str) -> Array:
        """The inverse of `_joined`."""
        codes, texts = predictions[column].factorize()
        rows = [
            [(name in items) - (f"?{name}" in items) for name in self.labels]
            for items in (text.split("|") for text in texts)
        ]
        return np.array(rows, float).reshape(-1, self.outputs)[codes]

    def curves(self, predictions: "DataFrame") -> dict[str, tuple[Any, Any]]:
        return {
            name: (truth[truth >= 0] == 1, predictions[f"p_{name}"].to_numpy(float)[truth >= 0])
            for name, truth in zip(self.labels, self._parted(predictions, "label").T, strict=True)
        }

    def metrics(self, predictions: "DataFrame") -> dict[str, float | None]:
        truth, sets = self._parted(predictions, "label"), self._parted(predictions, "set")
        return {
            **self._measures([Curve.exact(*pair) for pair in self.curves(predictions).values()]),
            "coverage": mean_of_known((sets >= truth).min(1).tolist()),
            "set_size": mean_of_known(sets.sum(1).tolist()),
        }


def _sides(y: Tensor) -> Tensor:
    """[cases, labels, 2]: whether the answer is no, and whether it is yes."""
    return torch.stack([y == 0, y == 1], dim=-1).float()
