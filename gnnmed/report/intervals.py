"""Sampling intervals for exact metrics."""

import numpy as np
import pandas as pd

from gnnmed.tasks.base import Task

_DRAWS = 200
_LEAST_PATIENTS = 10


def headline_interval(task: Task, predictions: pd.DataFrame) -> list[float] | None:
    """A 95 % percentile bootstrap interval that resamples patients, not cases."""
    rows = list(predictions.groupby(["site", "patient"]).indices.values())
    if len(rows) < _LEAST_PATIENTS:
        return None
    values = []
    for draw in np.random.default_rng(0).integers(len(rows), size=(_DRAWS, len(rows))):
        resampled = predictions.take(np.concatenate([rows[at] for at in draw]))
        values.append(task.metrics(resampled)[task.headline])
    known = [value for value in values if value is not None]
    return np.quantile(known, [0.025, 0.975]).tolist() if len(known) > _DRAWS / 2 else None
