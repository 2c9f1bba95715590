"""Rates and weights from noised counts of labels."""

from torch import Tensor


def shares(counts: Tensor, noise: float) -> Tensor:
    """Along the last axis. No count is taken to be smaller than its noise could hide."""
    counts = counts.clamp(min=noise / 2) + 0.5
    return counts / counts.sum(-1, keepdim=True)


def balanced(rates: Tensor) -> Tensor:
    """Weights along the last axis that make each answer count the same in all.

    The largest is one: clipping would undo a weight that lengthened a patient's gradient.
    """
    return rates.amin(-1, keepdim=True) / rates
