"""Time to an event, by discrete-time hazards (Gensheimer and Narasimhan 2019).

A Cox loss compares each patient with all who outlast them, so one patient would reach into every
other's gradient. Here follow-up is cut into declared intervals, and each patient's loss is the
likelihood of their own run of intervals: logit(hazard) = the interval's baseline + their output.
The baseline is the prior, from a private life table.
"""

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from gnnmed.pyg import Data
from gnnmed.records.record import Record
from gnnmed.tasks.base import Chart, Task, tasks
from gnnmed.tasks.concordance import binned_concordance, concordance
from gnnmed.tasks.histograms import Array, bumps, counts_of, settled
from gnnmed.tasks.measures import as_written, mean_of_known, share

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_INTERVALS = 200
_BANDS, _BINS = 4, 24
"""Of time, the last beyond the horizon, and of risk, in a tally."""
_COVERED = 0.3
_UNEVEN = 0.5
"""How far an interval's rate is expected to lie from the overall one, as a share of it."""
_ROOT = 3
"""Nonconformity is 1 − the cube root of the chance of an event, which spreads out early times."""


@tasks.register
class Survival(Task):
    """`y` is [2]: the time, and whether the event ended it."""

    headline = "c_index"

    kind: str = "survival"
    time: str = "time"
    event: str = "event"
    horizon: float = Field(gt=0, lt=1e15)
    """The end of the follow-up that is modelled, in the unit of `time`."""
    intervals: int | list[float] = 8
    """How many of equal length, or the times at which to cut."""
    proportional: bool = True
    """One output for all intervals. Otherwise each has its own, and curves may cross."""

    @model_validator(mode="after")
    def _intervals_are_usable(self) -> Self:
        count = self.intervals if isinstance(self.intervals, int) else len(self.intervals) + 1
        if not 1 <= count <= _MOST_INTERVALS:
            raise ValueError(f"There may be 1 to {_MOST_INTERVALS} intervals, not {count}.")
        if any(start >= end for start, end in pairwise(self._edges.tolist())):
            raise ValueError("The times in intervals must rise, between 0 and the horizon.")
        return self

    @property
    def _edges(self) -> Tensor:
        if isinstance(self.intervals, int):
            return torch.linspace(0, self.horizon, self.intervals + 1)
        return torch.tensor([0, *self.intervals, self.horizon])

    @property
    def columns(self) -> list[str]:
        return [self.time, self.event]

    @property
    def outputs(self) -> int:
        return 1 if self.proportional else len(self._edges) - 1

    def encode(self, record: Record) -> Tensor | None:
        time = record.number(self.time, 0)
        event = record.category(self.event, ["no", "yes"], "value")
        if math.isnan(time) != (event is None):
            rule = f"Only one of {self.time} and {self.event} is given."
            raise record.error(rule, "Give both, or neither for a patient with no follow-up.")
        return None if event is None else torch.tensor([time, event])

    def blank(self) -> Tensor:
        return torch.zeros(2)

    def _elapsed(self, time: Tensor) -> Tensor:
        """[cases, intervals]: the share of each that has passed by `time`."""
        edges = self._edges.to(time)
        return ((time[:, None] - edges[:-1]) / edges.diff()).clamp(0, 1)

    def _history(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """[cases, intervals]: how much of each was survived, and whether the event fell in it."""
        edges, time = self._edges.to(y), y[:, 0].contiguous()
        interval = torch.bucketize(time, edges[1:])
        ended = functional.one_hot(interval, len(edges))[:, :-1] * y[:, 1:]
        return self._elapsed(time) * (1 - ended), ended

    def first_prior(self) -> Tensor:
        return _logit(self._edges.diff() / self.horizon / 4)

    def summary(self, y: Tensor) -> Tensor:
        """Where each leaves the life table: at an event, or shared between two edges."""
        survived, ended = self._history(y)
        left = -functional.pad(functional.pad(survived, (1, 0), value=1), (0, 1)).diff()
        return torch.cat([ended, left[:, 1:] * (1 - ended.sum(1, keepdim=True))], dim=1)

    def prior(self, total: Tensor, noise: float) -> Tensor:
        """Each interval's hazard, drawn towards one steady rate as far as its events are noise."""
        ended, left = total.view(2, -1)
        at_risk = (ended + left).flip(0).cumsum(0).flip(0).clamp(min=1 + noise)
        widths = self._edges.diff().to(total)
        events = ended.sum().clamp(min=0.5 + noise)
        steady = events * at_risk * widths / (at_risk @ widths)
        variance = (_UNEVEN * steady) ** 2
        likely = steady.lerp(ended, variance / (variance + steady + noise**2))
        return _logit(likely.clamp(min=steady / 10) / at_risk)

    def loss(self, outputs: Tensor, graphs: Data) -> Tensor:
        (survived, ended), logits = self._history(graphs.y), outputs + graphs.prior
        each = survived * functional.softplus(logits) + ended * functional.softplus(-logits)
        return each.sum(1)

    def explained(self, outputs: Tensor, graphs: Data) -> Tensor:
        """The risk: the log of the odds ratio to a typical patient, averaged over intervals."""
        return outputs.mean(1)

    def _rates(self, outputs: Tensor, graphs: Data) -> Tensor:
        """[cases, intervals]: −log of the chance of surviving each."""
        return functional.softplus(outputs + graphs.prior).clamp(min=1e-12)

    def _accrued(self, outputs: Tensor, graphs: Data) -> Tensor:
        """The cumulative hazard at each case's own time."""
        return (self._rates(outputs, graphs) * self._elapsed(graphs.y[:, 0])).sum(1)

    def nonconformity(self, outputs: Tensor, graphs: Data) -> Tensor:
        """Of the time observed. The event comes no sooner, so a bound holds for it too."""
        return 1 - (-torch.expm1(-self._accrued(outputs, graphs))) ** (1 / _ROOT)

    def _at_least(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> Tensor:
        """The time at which the nonconformity falls to the threshold, or else the horizon."""
        rates, needed = self._rates(outputs, graphs), -torch.log1p(-((1 - threshold) ** _ROOT))
        passed = ((needed - rates.cumsum(1)) / rates + 1).clamp(0, 1)
        return (passed @ self._edges.diff().to(rates)) * (threshold < 1)

    @property
    def tally_size(self) -> int:
        return _BANDS * 2 * _BINS + 2

    @property
    def tally_unit(self) -> Tensor:
        weights = [(1 - _COVERED**2) ** 0.5, _COVERED]
        return torch.from_numpy(np.repeat(weights, [self.tally_size - 2, 2]))

    def tally(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> Tensor:
        time, event = graphs.y.T
        band = ((time / self.horizon).sqrt() * (_BANDS - 1)).clamp(max=_BANDS - 1).long()
        cell = functional.one_hot(2 * band + event.long(), 2 * _BANDS)
        risk = bumps((2 * self.explained(outputs, graphs)).sigmoid(), _BINS)
        covered = time >= self._at_least(outputs, graphs, threshold)
        rows = [(cell[..., None] * risk[:, None]).flatten(1), torch.stack([covered, ~covered], 1)]
        return torch.cat(rows, dim=1) * self.tally_unit.to(outputs)

    def _counts(self, tally: Tensor) -> Array:
        return counts_of((tally / self.tally_unit)[:-2].view(_BANDS, 2, _BINS).numpy())

    def bin_variances(self, tally: Tensor) -> Array:
        return settled(self._counts(tally))

    def read(self, tally: Tensor) -> dict[str, float | None]:
        coverage = share(*(tally[-2:] / _COVERED).tolist())
        return {"c_index": binned_concordance(self._counts(tally)), "coverage": coverage}

    @property
    def truth_columns(self) -> list[str]:
        return ["label", "event", "expected"]

    def report(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> dict[str, Any]:
        curves = (-self._rates(outputs, graphs).cumsum(1)).exp()
        ends = as_written(self._edges[1:])
        return {
            "label": as_written(graphs.y[:, 0]),
            "event": graphs.y[:, 1].tolist(),
            "risk": self.explained(outputs, graphs).tolist(),
            **{f"survival_{end:.7g}": curves[:, at].tolist() for at, end in enumerate(ends)},
            "at_least": as_written(self._at_least(outputs, graphs, threshold)),
            "expected": self._accrued(outputs, graphs).tolist(),
        }

    def chart(self, predictions: "DataFrame") -> Chart:
        ranked, lines = predictions.sort_values("risk")[["label", "event"]].to_numpy(float), {}
        for name, rows in zip(("Low", "Middle", "High"), np.array_split(ranked, 3), strict=True):
            time, event = rows[np.lexsort((-rows[:, 1], rows[:, 0]))].T
            left = np.append(1, np.cumprod(1 - event / np.arange(len(time), 0, -1)))
            steps = np.append(0, time.repeat(2)), left.repeat(2)[:-1]
            shown = steps[0] <= self.horizon
            lines[f"{name} risk"] = steps[0][shown], steps[1][shown]
        caption = "Kaplan–Meier curves for each third of the cases, by predicted risk."
        return Chart("Survival", caption, ("Time", "Free of the event"), lines)

    def metrics(self, predictions: "DataFrame") -> dict[str, float | None]:
        names = ("label", "event", "risk", "at_least", "expected")
        time, event, risk, at_least, expected = (predictions[n].to_numpy(float) for n in names)
        observed = event[time <= self.horizon].sum()
        return {
            "c_index": concordance(time, event, risk),
            "observed_to_expected": float(observed / expected.sum()) if expected.any() else None,
            "coverage": mean_of_known((time >= at_least).tolist()),
        }


def _logit(hazards: Tensor) -> Tensor:
    return hazards.clamp(1e-6, 0.95).logit()
