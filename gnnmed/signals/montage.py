"""Each of a study's channels as a weighted sum of a file's."""

from collections import Counter, deque
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from gnnmed.signals.electrodes import ends

_REFERENCES = {"", "REF", "LE", "AR", "AVG", "AV", "CAR", "G2", "M1", "M2", "A12", "M12"}
_LIMB_LEADS = {"III": (-1, 1), "AVR": (-0.5, -0.5), "AVL": (1, -0.5), "AVF": (-0.5, 1)}
"""In terms of leads I and II (Einthoven, Goldberger)."""

Sum = dict[int, float]


def derive(
    wanted: Sequence[str], held: Sequence[str], unusable: Collection[int] = ()
) -> NDArray[np.float64]:
    """[wanted, held] weights. A channel that cannot be made has a row of zeros."""
    pairs = {at: ends(name) for at, name in enumerate(held)}
    shared, count = (Counter(second for _, second in pairs.values()).most_common() or [("", 0)])[0]
    references = _REFERENCES | ({shared} if count > 2 and 2 * count >= len(held) else set())
    order = sorted(set(pairs) - set(unusable), key=lambda at: (pairs[at][1] != shared, at))
    usable = {at: pairs[at] for at in order}

    def single(electrode: str) -> Sum:
        found = [at for at, (a, b) in usable.items() if a == electrode and b in references]
        return {found[0]: 1.0} if found else {}

    weights = np.zeros((len(wanted), len(held)))
    for row, name in zip(weights, wanted, strict=True):
        first, second = ends(name)
        spelt = [at for at in usable if held[at].strip().casefold() == name.casefold()]
        if spelt:
            terms = {spelt[0]: 1.0}
        elif second:
            terms = _path(first, second, usable)
        else:
            terms = single(first)
            limbs = [*single("I"), *single("II")]
            if not terms and first in _LIMB_LEADS and len(limbs) == 2:
                terms = dict(zip(limbs, _LIMB_LEADS[first], strict=True))
        row[list(terms)] = list(terms.values())
    return weights


def _path(start: str, goal: str, channels: dict[int, tuple[str, str]]) -> Sum:
    """The shortest chain of differences that leads from one electrode to another."""
    reached: dict[str, Sum] = {start: {}}
    waiting = deque([start])
    while waiting and goal not in reached:
        here = waiting.popleft()
        for at, (first, second) in channels.items():
            for near, far, sign in ((first, second, 1.0), (second, first, -1.0)):
                if near == here and far not in reached:
                    reached[far] = reached[here] | {at: sign}
                    waiting.append(far)
    return reached.get(goal, {})


def from_neighbours(
    weights: NDArray[np.float64], positions: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Fill the empty rows from the three nearest channels, by inverse square distance."""
    known = weights.any(1)
    filled = weights.copy()
    for row in np.flatnonzero(~known):
        closeness = 1 / (np.square(positions[known] - positions[row]).sum(1) + 1)
        nearest = np.argsort(-closeness.round(9), kind="stable")[:3]
        filled[row] = closeness[nearest] @ weights[known][nearest] / closeness[nearest].sum()
    return filled
