"""Harrell's C: of two patients, how often the one with the earlier event had the higher risk."""

import numpy as np

from gnnmed.tasks.histograms import Array
from gnnmed.tasks.measures import share


def concordance(time: Array, event: Array, risk: Array) -> float | None:
    """Tied risks count half. Who is censored at the time of an event is taken to outlast it.

    Pairs are counted at the highest bit in which their places in time differ, in O(n log² n).
    """
    happened = event > 0
    place = 2 * np.unique(time, return_inverse=True)[1] + ~happened
    rank, width = np.unique(risk, return_inverse=True)[1], len(risk)
    right = pairs = 0.0
    for bit in range(int(place.max(initial=0)).bit_length()):
        start, later = (place >> (bit + 1)) * width, (place >> bit) & 1 == 1
        keys, early = np.sort((start + rank)[later]), happened & ~later
        first, below, level, last = (
            np.searchsorted(keys, start[early] + offset).sum()
            for offset in (0, rank[early], rank[early] + 1, width)
        )
        right += (below + level) / 2 - first
        pairs += last - first
    return share(right, pairs - right)


def binned_concordance(counts: Array) -> float | None:
    """From [bands of time, censored or event, rising bins of risk]. Counts may be noised.

    Half of those censored within an event's own band are taken to outlast it.
    """
    everyone = counts.sum(1)
    outlast = everyone[::-1].cumsum(0)[::-1] - everyone + counts[:, 0] / 2
    right = float((counts[:, 1] * (outlast.cumsum(1) - outlast / 2)).sum())
    return share(right, float(counts[:, 1].sum(1) @ outlast.sum(1)) - right)
