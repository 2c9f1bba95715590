"""Conversions between Gaussian costs, in μ², and (ε, δ).

Full-batch sums compose exactly (Dong, Roth and Su 2022). Sums over Poisson samples are priced by
Opacus's PRV accountant (Gopi, Lee and Wutschitz 2021).
"""

import math
import warnings
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr

_LARGEST_PRV_EPSILON = 300
"""Well past any study's, and short of where the accountant's exponentials overflow."""


class Sampling(NamedTuple):
    rate: float
    sums: int


def most_sampled_sums(delta: float) -> int:
    """What the accountant can price. Each sum adds about 10⁻¹⁶ of rounding error to its δ."""
    return min(100_000, round(delta * 1e14))


def _delta(epsilon: float, mu: float) -> float:
    shift = epsilon / mu
    return ndtr(mu / 2 - shift) - math.exp(epsilon + log_ndtr(-mu / 2 - shift))


@cache
def budget(epsilon: float, delta: float) -> float:
    """The largest μ² that is (ε, δ)-private, less a hair for rounding."""
    return brentq(lambda mu: _delta(epsilon, mu) - delta, 1e-6, 100, xtol=1e-14) ** 2 * (1 - 1e-8)


def epsilon(cost: float, delta: float, sampled: Sequence[tuple[Sampling, float]] = ()) -> float:
    """The ε of full-batch sums that cost `cost` in all, and of sampled sums at a cost each."""
    if taken := tuple((plan, each) for plan, each in sampled if plan.sums):
        # The accountant adds its margin of error, which can be more than sampling saves.
        unsampled = cost + sum(plan.sums * each for plan, each in taken)
        return min(_prv_epsilon(cost, delta, taken), epsilon(unsampled, delta))
    mu = math.sqrt(cost)
    if mu == 0 or _delta(0, mu) <= delta:
        return 0.0
    return brentq(lambda value: _delta(value, mu) - delta, 0, cost / 2 + 10 * mu, xtol=1e-12)


@cache
def _prv_epsilon(cost: float, delta: float, sampled: tuple[tuple[Sampling, float], ...]) -> float:
    from opacus.accountants import PRVAccountant, RDPAccountant

    accountant, rough = PRVAccountant(), RDPAccountant()
    accountant.history = [(each**-0.5, plan.rate, plan.sums) for plan, each in sampled]
    if cost:
        accountant.history.append((cost**-0.5, 1.0, 1))
    rough.history = accountant.history
    with warnings.catch_warnings(action="ignore"):  # It takes log(1 − rate), and rate may be 1.
        if (bound := float(rough.get_epsilon(delta))) > _LARGEST_PRV_EPSILON:
            return bound
        # Its grid spans ±bound, so a fixed error would take gigabytes for a large one.
        return float(accountant.get_epsilon(delta, eps_error=max(0.01, bound / 1000)))


@cache
def sampled_budget(target: float, delta: float, sampling: Sampling, other: float) -> float:
    """What a sampled plan's sums may cost together, beside full-batch sums that cost `other`.

    The search runs over a fixed grid of 1 % steps, so that every machine finds the same answer.
    Its lowest point takes no credit for sampling, and so is always safe.
    """
    safe = budget(target, delta) - other

    def fits(step: int) -> bool:
        return epsilon(other, delta, [(sampling, safe * 1.01**step / sampling.sums)]) <= target

    # Sampling at rate q saves a factor of 1/q² at most; and no sum goes below σ = 0.4 clip.
    most = min(sampling.rate**-2, sampling.sums / 0.4**2 / safe)
    low, high = 0, int(math.log(most, 1.01)) + 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return safe * 1.01**low
