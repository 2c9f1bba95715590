"""Intervals for methods that were run on the same patients and seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gnnmed.bootstrap import Bootstrap, percentiles
from gnnmed.tasks.base import Task

_DRAWS = 300


def paired_table(task: Task, runs: Mapping[str, Sequence[pd.DataFrame]]) -> pd.DataFrame:
    """A row for each method, from its predictions under each seed.

    It holds the mean of every metric and, for the headline, a 95 % interval and the difference from
    the first method with an interval of its own. Each bootstrap draw takes the same patients and
    the same seeds for all methods, so the luck of the sample cancels in the difference.
    """
    bootstrap = Bootstrap([frame for frames in runs.values() for frame in frames])
    seeds = len(next(iter(runs.values())))
    random = np.random.default_rng(0)
    draws = np.empty((_DRAWS, len(runs)))
    for draw in draws:
        patients = bootstrap.draw(random)
        chosen, weights = np.unique(random.integers(seeds, size=seeds), return_counts=True)
        for method in range(len(runs)):
            samples = (bootstrap.sample(patients, method * seeds + seed) for seed in chosen)
            values = np.array([task.headline_of(sample) for sample in samples], float)
            draw[method] = np.average(values, weights=weights)

    table = pd.DataFrame(
        [pd.DataFrame(map(task.metrics, frames), dtype=float).mean() for frames in runs.values()],
        index=list(runs),
    )
    headline = table.pop(task.headline)
    lead: dict[str, Any] = {task.headline: headline}
    lead["low"], lead["high"] = _intervals(draws)
    lead["difference"] = headline - headline.iloc[0]
    lead["difference_low"], lead["difference_high"] = _intervals(draws - draws[:, :1])
    return pd.DataFrame(lead).join(table)


def _intervals(draws: np.ndarray) -> np.ndarray:
    """[draws, methods] → [2, methods]"""
    return np.array([percentiles(column) or [np.nan] * 2 for column in draws.T]).T
