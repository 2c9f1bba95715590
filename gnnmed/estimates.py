"""Metrics with their 95 % intervals: from a noised tally, or from exact predictions."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypedDict

import numpy as np
import torch

from gnnmed.bootstrap import Bootstrap, percentiles
from gnnmed.tasks.base import Task
from gnnmed.tasks.curves import Curve
from gnnmed.tasks.histograms import Array

if TYPE_CHECKING:
    from pandas import DataFrame

_DRAWS = 200
_NOISE_DRAWS, _FLOOR_DRAWS = 80, 20
_LEAST_PATIENTS = 10
_WIDEST = 0.5
"""The widest that noise alone may make an interval; as a share of a metric that exceeds one."""
_MOST_BIAS, _SLIGHT = 0.08, 0.015
"""How far noise may push a metric one way on average: as a share of it, and outright."""


class Tally(TypedDict):
    values: list[float]
    noise: float
    """The standard deviation of the noise in each value."""


class Estimate(TypedDict):
    value: float | None
    interval: list[float] | None
    swamped: bool
    """The noise leaves nothing to read, so there is neither a value nor an interval."""


Estimates = dict[str, Estimate]


def added(tallies: Sequence[Tally]) -> Tally:
    """Of separate patients, as in the folds of a cross-validation."""
    values = np.sum([tally["values"] for tally in tallies], axis=0)
    return Tally(values=values.tolist(), noise=math.hypot(*(tally["noise"] for tally in tallies)))


def values_of(estimates: Estimates) -> dict[str, float | None]:
    return {name: estimate["value"] for name, estimate in estimates.items()}


def from_tally(task: Task, tally: Tally) -> Estimates:
    """Intervals come from drawing the patients and the noise again, and reading each draw."""
    values, noise = torch.tensor(tally["values"], dtype=torch.float64), tally["noise"]
    random = torch.Generator().manual_seed(0)

    def normal(draws: int) -> torch.Tensor:
        half = torch.randn(draws // 2, len(values), generator=random, dtype=torch.float64)
        return torch.cat([half, -half])

    read = task.read(values)
    # Noise can carry a share far past 0 or 1, where it is cut off and more noise seems not to move
    # it. Such a share is tried with twice the noise.
    loudness = {name: 2 if value in (0, 1) else 1 for name, value in read.items()}
    bias, swamped = dict.fromkeys(read, 0.0), dict.fromkeys(read, False)
    redrawn: dict[str, Array] = {}
    for times in sorted(set(loudness.values())):
        names = [name for name in read if loudness[name] == times]
        if noise:
            more = times * noise * normal(_NOISE_DRAWS)
            again = _columns(names, map(task.read, values + more))
            for name in names:
                floor = _noise_floor(task, values, more) if name == "calibration_error" else 0.0
                swamped[name], bias[name] = _swamping(read[name], again[name], floor)
        if not all(swamped[name] for name in names):
            draws = task.resample(values, normal(_DRAWS)) + times * noise * normal(_DRAWS)
            redrawn |= _columns(names, map(task.read, draws))
    return {
        name: Estimate(value=None, interval=None, swamped=swamped[name])
        if value is None or swamped[name]
        else Estimate(
            value=value, interval=_around(value, redrawn[name], bias[name]), swamped=False
        )
        for name, value in read.items()
    }


def _noise_floor(task: Task, tally: torch.Tensor, noises: torch.Tensor) -> float:
    """The calibration error that noise alone would give to a perfect model."""
    cases = {name: max(float(counts.sum()), 1) for name, counts in task.histograms(tally).items()}
    gaps = [
        Curve.binned(counts.numpy()).gap() / cases[name]
        for noise in noises[:_FLOOR_DRAWS]
        for name, counts in task.histograms(noise).items()
    ]
    return float(np.mean(gaps)) if gaps else 0.0


def _swamping(value: float | None, draws: Array, floor: float) -> tuple[bool, float]:
    """Whether more noise of the same size would change a value beyond use, and its mean effect."""
    if value is None or np.isnan(draws).mean() > 0.025:
        return True, 0.0
    low, high = np.nanquantile(draws, [0.025, 0.975])
    bias = float(np.nanmean(draws)) - value
    if floor:  # An error that is mostly noise already grows little with more, but is no truer.
        bias = max(bias, 0.8 * floor**2 / max(value, floor))
    wide = 2 * max(high - value, value - low) > _WIDEST * max(1, abs(value))
    return bool(wide or abs(bias) > max(_MOST_BIAS * abs(value), _SLIGHT)), bias


def _around(value: float, draws: Array, bias: float) -> list[float] | None:
    """Noise inflates some errors, in the draws twice over, so their interval reaches back."""
    interval = percentiles(draws)
    if interval is None:
        return None
    low, high = interval[0] - 2 * max(bias, 0), interval[1]
    low = max(low, 0.0) if interval[0] >= 0 else low
    return [min(low, value), max(high, value)]


def from_predictions(task: Task, predictions: "DataFrame") -> Estimates:
    """Exact values, with percentile intervals from resampling patients rather than cases."""
    exact = task.metrics(predictions)
    bootstrap, random = Bootstrap([predictions]), np.random.default_rng(0)
    redrawn: dict[str, Array] = {}
    if bootstrap.patients >= _LEAST_PATIENTS:
        samples = (bootstrap.sample(bootstrap.draw(random)) for _ in range(_DRAWS))
        redrawn = _columns(exact, map(task.metrics, samples))
    return {
        name: Estimate(value=value, interval=percentiles(redrawn.get(name)), swamped=False)
        for name, value in exact.items()
    }


def _columns(names: Iterable[str], draws: Iterable[dict[str, float | None]]) -> dict[str, Array]:
    rows = list(draws)
    return {name: np.array([row.get(name) for row in rows], float) for name in names}
