"""Resampling patients, each with all their rows of predictions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gnnmed.tasks.histograms import Array

if TYPE_CHECKING:
    from pandas import DataFrame


class Bootstrap:
    """Tables that share patients get the same draw of them."""

    def __init__(self, tables: Sequence["DataFrame"]) -> None:
        self._tables = tables
        rows_of = [table.groupby(["site", "patient"]).indices for table in tables]
        places = {key: at for at, key in enumerate(sorted(set().union(*rows_of)))}
        self.patients = len(places)
        self._owners = [np.empty(len(table), int) for table in tables]
        for owners, rows in zip(self._owners, rows_of, strict=True):
            for key, own in rows.items():
                owners[own] = places[key]

    def draw(self, random: np.random.Generator) -> NDArray[np.intp]:
        """How often each patient is taken."""
        taken = random.integers(self.patients, size=self.patients)
        return np.bincount(taken, minlength=self.patients)

    def sample(self, draw: NDArray[np.intp], table: int = 0) -> "DataFrame":
        copies = draw[self._owners[table]]
        return self._tables[table].take(np.arange(len(copies)).repeat(copies))


def percentiles(draws: Array | None) -> list[float] | None:
    """A 95 % interval, unless half of the draws have no value."""
    if draws is None or np.isnan(draws).mean() >= 0.5:
        return None
    return np.nanquantile(draws, [0.025, 0.975]).tolist()
