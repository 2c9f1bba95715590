"""Events in a long recording, such as seizures: two classes of window, scored event by event.

An event is a run of windows of the second class, and is found if an alarm overlaps it. An alarm is
a run of windows that the model calls; it is false if it overlaps no event. A long alarm is cut into
pieces, or one that never stopped would find everything and never be false.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from gnnmed.graphs.base import Layout
from gnnmed.pyg import Data
from gnnmed.tasks.base import tasks
from gnnmed.tasks.classes import Classes
from gnnmed.tasks.measures import share

if TYPE_CHECKING:
    from pandas import DataFrame

_WINDOWS, _EVENTS = 0.5, (0.75 / 2) ** 0.5
"""The weights in a tally of the windows' own, and of each of two pairs of shares."""
_SHARES = 4


class Scored(NamedTuple):
    """[cases] each. An event or a false alarm is marked at its first window."""

    alarm: Tensor
    found: Tensor
    missed: Tensor
    false: Tensor


def _since_start(inside: Tensor, follows: Tensor) -> Tensor:
    """For each window of a run, how many came before it. A run never spans two recordings."""
    starts = ~(inside & inside.roll(1) & follows)
    at = torch.arange(len(inside), device=inside.device)
    return at - (at * starts).cummax(0).values


def _overlaps(starts: Tensor, both: Tensor) -> Tensor:
    """Whether `both` holds anywhere from each start up to the next."""
    run = starts.cumsum(0)
    return run.new_zeros(len(run) + 1).index_add(0, run, both.long())[run] > 0


@tasks.register
class Events(Classes):
    kind: str = "events"
    classes: list[str] = Field(min_length=2, max_length=2)
    alarm_above: float = Field(0.5, gt=0, lt=1)
    persistence: int = Field(1, ge=1)
    """How many windows in a row must be above it before the alarm sounds."""
    longest_alarm: float = Field(300.0, gt=0)
    """Seconds."""
    most_false_alarms: float = Field(12.0, gt=0)
    """In an hour. A release counts a patient who has more as having this many."""

    def check(self, layout: Layout) -> None:
        if not layout.tiled:
            raise ValueError('Events need a recording that [graph.epochs] cuts into "tiles".')

    def score(self, outputs: Tensor, graphs: Data) -> Scored:
        above = self.chances(outputs)[:, 1] > self.alarm_above
        alarm = above & (_since_start(above, graphs.follows) >= self.persistence - 1)
        event = (graphs.y == 1) & graphs.labelled
        longest = (self.longest_alarm / graphs.seconds).round().long().clamp(min=1)
        alarms = alarm & (_since_start(alarm, graphs.follows) % longest == 0)
        events = event & (_since_start(event, graphs.follows) == 0)
        found, true = (_overlaps(starts, alarm & event) for starts in (events, alarms))
        return Scored(alarm, events & found, events & ~found, alarms & ~true & graphs.labelled)

    @property
    def _windows(self) -> Classes:
        return Classes(column=self.column, classes=self.classes)

    @property
    def tally_size(self) -> int:
        return self._windows.tally_size + _SHARES

    @property
    def tally_unit(self) -> Tensor:
        return torch.cat([self._windows.tally_unit * _WINDOWS, torch.full([_SHARES], _EVENTS)])

    def tally(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> Tensor:
        """Every case carries its patient's shares, which a mean over cases leaves as they are."""
        scored = self.score(outputs, graphs)
        owner = graphs.owner if "owner" in graphs else torch.zeros_like(graphs.y)
        each = torch.stack([*scored[1:], graphs.seconds / 3600 * graphs.labelled], dim=1)
        found, missed, false, hours = torch.zeros_like(each).index_add(0, owner, each)[owner].T
        events = (found + missed).clamp(min=1)
        rate = (false / hours.clamp(min=1e-9) / self.most_false_alarms).clamp(max=1)
        shares = torch.stack([found / events, missed / events, rate, 1 - rate], dim=1)
        windows = self._windows.tally(outputs, graphs, threshold)
        return torch.cat([windows * _WINDOWS, shares.to(windows) * _EVENTS], dim=1)

    def resample(self, tally: Tensor, normal: Tensor) -> Tensor:
        windows = self._windows.resample(tally[:-_SHARES] / _WINDOWS, normal[:, :-_SHARES])
        shares = tally[-_SHARES:] + normal[:, -_SHARES:] * (tally[-_SHARES:].abs() * _EVENTS).sqrt()
        return torch.cat([windows * _WINDOWS, shares], dim=1)

    def histograms(self, tally: Tensor) -> dict[str, Tensor]:
        return self._windows.histograms(tally[:-_SHARES] / _WINDOWS)

    def read(self, tally: Tensor) -> dict[str, float | None]:
        found, missed, false, quiet = tally[-_SHARES:].tolist()
        rate = share(false, quiet)
        return {
            "event_sensitivity": share(found, missed),
            "false_alarms_per_hour": None if rate is None else rate * self.most_false_alarms,
            **self._windows.read(tally[:-_SHARES] / _WINDOWS),
        }

    @property
    def truth_columns(self) -> list[str]:
        return [*super().truth_columns, "event"]

    def report(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> dict[str, Any]:
        scored = self.score(outputs, graphs)
        kinds = (scored.found + 2 * scored.missed + 3 * scored.false).tolist()
        return {
            **super().report(outputs, graphs, threshold),
            "seconds": graphs.seconds.tolist(),
            "alarm": scored.alarm.tolist(),
            "event": [("", "found", "missed", "false alarm")[kind] for kind in kinds],
        }

    def metrics(self, predictions: "DataFrame") -> dict[str, float | None]:
        kinds, hours = predictions["event"].to_numpy(), float(predictions["seconds"].sum()) / 3600
        found, missed, false = (int((kinds == k).sum()) for k in ("found", "missed", "false alarm"))
        return {
            "event_sensitivity": share(found, missed),
            "false_alarms_per_hour": false / hours if hours else None,
            **super().metrics(predictions),
        }
