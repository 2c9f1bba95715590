"""Intervals for methods that were run on the same patients and seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gnnmed.tasks.base import Task

_DRAWS = 300


def paired_table(task: Task, runs: Mapping[str, Sequence[pd.DataFrame]]) -> pd.DataFrame:
    """A row for each method, from its predictions under each seed.

    It holds the mean of every metric and, for the headline, a 95 % interval and the difference from
    the first method with an interval of its own. Each bootstrap draw takes the same patients and
    the same seeds for all methods, so the luck of the sample cancels in the difference.
    """
    rows_of = {
        name: [frame.groupby(["site", "patient"]).indices for frame in frames]
        for name, frames in runs.items()
    }
    patients = sorted({key for each in rows_of.values() for rows in each for key in rows})
    owners = {name: [_owners(rows, patients) for rows in each] for name, each in rows_of.items()}
    seeds = len(next(iter(runs.values())))
    random = np.random.default_rng(0)
    draws = np.empty((_DRAWS, len(runs)))
    for draw in draws:
        copies = np.bincount(
            random.integers(len(patients), size=len(patients)), None, len(patients)
        )
        chosen, weights = np.unique(random.integers(seeds, size=seeds), return_counts=True)
        for at, (name, frames) in enumerate(runs.items()):
            values = [_headline(task, frames[seed], copies[owners[name][seed]]) for seed in chosen]
            draw[at] = np.average(values, weights=weights)

    table = pd.DataFrame(
        [pd.DataFrame(map(task.metrics, frames), dtype=float).mean() for frames in runs.values()],
        index=list(runs),
    )
    headline = table.pop(task.headline)
    bounds, gaps = (pd.DataFrame(v).quantile([0.025, 0.975]) for v in (draws, draws - draws[:, :1]))
    lead: dict[str, Any] = {
        task.headline: headline,
        "low": bounds.values[0],
        "high": bounds.values[1],
    }
    lead["difference"] = headline - headline.iloc[0]
    lead["difference_low"], lead["difference_high"] = gaps.values
    return pd.DataFrame(lead).join(table)


def _owners(rows: Mapping[Any, np.ndarray], patients: list[Any]) -> np.ndarray:
    """For each row, its patient's place in `patients`."""
    owners = np.empty(sum(map(len, rows.values())), int)
    for place, patient in enumerate(patients):
        owners[rows.get(patient, [])] = place
    return owners


def _headline(task: Task, frame: pd.DataFrame, copies: np.ndarray) -> float:
    if not copies.any():
        return np.nan
    value = task.metrics(frame.take(np.arange(len(frame)).repeat(copies)))[task.headline]
    return np.nan if value is None else value
