"""What follows from the probabilities given to a yes-or-no question, exact or binned."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gnnmed.tasks.histograms import Array, settled
from gnnmed.tasks.measures import histogram_auc, share

REFERRED = [tenths / 10 for tenths in range(9)]
_TENTHS = 10
_NOBODY = 1e-3


def _sums(groups: ArrayLike, values: Array) -> Array:
    return np.asarray(np.bincount(groups, values), float)


class Curve(NamedTuple):
    """How many cases were no and yes at each of some rising probabilities."""

    no: Array
    yes: Array
    chance: Array

    @classmethod
    def exact(cls, truth: ArrayLike, chances: ArrayLike) -> Self:
        chance, rank = np.unique(np.asarray(chances, float), return_inverse=True)
        yes = np.asarray(truth, float)
        return cls(_sums(rank, 1 - yes), _sums(rank, yes), chance)

    @classmethod
    def binned(cls, counts: ArrayLike) -> Self:
        """From [2, bins] counts, which may be noised."""
        no, yes = np.asarray(counts, float)
        return cls(no, yes, (np.arange(len(no)) + 0.5) / len(no))

    def settled(self) -> "Curve":
        """With no count below zero, for whatever is not linear in the counts."""
        if min(self.no.min(initial=0), self.yes.min(initial=0)) >= 0:
            return self
        return Curve(settled(self.no), settled(self.yes), self.chance)

    def measures(self) -> dict[str, float | None]:
        no, yes, chance = self
        cases, squared = no.sum() + yes.sum(), no @ chance**2 + yes @ (1 - chance) ** 2
        gap = self.gap()
        return {
            "auc": histogram_auc(no, yes) if min(no.sum(), yes.sum()) > _NOBODY else None,
            "auprc": self.settled()._average_precision(),
            "brier": share(float(squared), float(cases - squared)),
            "calibration_error": share(float(gap), float(cases - gap)),
        }

    def _average_precision(self) -> float | None:
        if self.yes.sum() <= _NOBODY:
            return None
        found, called = self.yes[::-1].cumsum(), (self.no + self.yes)[::-1].cumsum()
        return min(1.0, float(self.yes[::-1] @ (found / called.clip(1e-9)) / found[-1]))

    def gap(self) -> float:
        """How far the cases that were yes are from those expected, over each tenth of the scale."""
        tenth = (self.chance * _TENTHS).astype(int).clip(0, _TENTHS - 1)
        return float(np.abs(_sums(tenth, self.yes - (self.no + self.yes) * self.chance)).sum())

    def confusion(self) -> Array:
        """[truth, call], where a probability above a half is a call of yes."""
        called = self.chance > 0.5
        return np.array([[side[~called].sum(), side[called].sum()] for side in self[:2]])

    def roc(self) -> tuple[Array, Array]:
        """The false and the true positive rate."""
        false, true = (np.append(0, side[::-1].cumsum()) for side in self.settled()[:2])
        return false / max(false[-1], _NOBODY), true / max(true[-1], _NOBODY)

    def reliability(self, groups: int) -> tuple[Array, Array]:
        """The mean probability and the rate of yes, in groups of equal size from the lowest up."""
        no, yes, chance = self.settled()
        cases, said, seen = (
            np.append(0, each.cumsum()) for each in (no + yes, (no + yes) * chance, yes)
        )
        ends, size = np.linspace(0, cases[-1], groups + 1), max(cases[-1], _NOBODY) / groups
        said, seen = (np.diff(np.interp(ends, cases, each)) / size for each in (said, seen))
        return said, seen

    def calls(self) -> tuple[Array, Array, Array]:
        """The confidence of the calls at each probability, and how many were right and wrong."""
        no, yes, chance = self.settled()
        called = chance > 0.5
        return np.maximum(chance, 1 - chance), np.where(called, yes, no), np.where(called, no, yes)


def referral_curve(confidence: Array, right: Array, wrong: Array) -> list[dict[str, float | None]]:
    """The accuracy among the cases that are kept, as the least confident are referred."""
    _, rank = np.unique(-confidence, return_inverse=True)
    kept, good = (np.append(0, np.bincount(rank, side).cumsum()) for side in (right + wrong, right))
    if kept[-1] < 1:
        return []
    left = (1 - np.array(REFERRED)) * kept[-1]
    accuracy = np.interp(left, kept, good) / left
    return [
        {"referred": referred, "accuracy": value}
        for referred, value in zip(REFERRED, accuracy.tolist(), strict=True)
    ]
