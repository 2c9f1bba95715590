"""Strategies that withstand a few hostile sites, weight by weight (Yin et al. 2018).

Under privacy each value is mostly noise, and a lie that is small beside the noise is never
trimmed, however much it outweighs the truth. But the noise's size is known, so the lie shows in
the length of the whole update. Sites are therefore screened by length first.
"""

import logging
import statistics
from abc import abstractmethod
from collections import Counter

import torch
from pydantic import Field
from torch import Tensor

from gnnmed.strategies.base import Combine, Strategy, Updates, strategies

log = logging.getLogger("gnnmed.coordinator")


class _Robust(Strategy):
    needs = "updates"

    screen: float = Field(2.5, ge=0)
    """Set a site aside if its updates are this many times the usual length. Zero never does."""

    @abstractmethod
    def trimmed(self, sites: int, aside: int) -> int:
        """How many values to drop at each end, once so many other sites are set aside."""

    def combine(self, updates: Updates, aside: frozenset[str] = frozenset()) -> Tensor:
        kept = [update for site, update in updates.by_site.items() if site not in aside]
        kept = kept or list(updates.by_site.values())
        ordered, sites = torch.stack(kept).sort(dim=0).values, len(updates.by_site)
        cut = min(self.trimmed(sites, sites - len(kept)), (len(kept) - 1) // 2)
        return ordered[cut : len(kept) - cut].mean(0) * sites

    def combiner(self) -> Combine:
        screen = _Screen(self.screen)
        return lambda updates: self.combine(updates, screen(updates))


class _Screen:
    """Adds up each site's updates, so that its signal grows faster than its noise."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._sums: dict[str, Tensor] = {}
        self._rounds: Counter[str] = Counter()
        self._aside: set[str] = set()

    def __call__(self, updates: Updates) -> frozenset[str]:
        if not self._limit:
            return frozenset()
        variance = updates.noise**2 / len(updates.by_site)
        usual_size = max(statistics.median(updates.patients.values() or [1]), 1)
        energies, doubts = {}, {}
        for site, update in updates.by_site.items():
            self._sums[site] = self._sums.get(site, 0) + update
            self._rounds[site] += 1
            rounds, width = self._rounds[site], len(update)
            size = max(updates.patients.get(site, 0) / usual_size, 1)
            excess = float(self._sums[site].square().sum()) - width * variance * rounds
            energies[site] = excess / (rounds * size) ** 2
            doubts[site] = (2 * width) ** 0.5 * variance / rounds / size**2
        usual = max(statistics.median(energies.values()), 0)
        for site in sorted(energies.keys() - self._aside, key=lambda site: -energies[site]):
            minority = 2 * (len(self._aside) + 1) < len(self._sums)
            if minority and energies[site] > self._limit**2 * usual + 3 * doubts[site]:
                log.warning("%s is set aside: its updates are far longer than the others'.", site)
                self._aside.add(site)
        return frozenset(self._aside)


@strategies.register
class Median(_Robust):
    kind: str = "median"

    def trimmed(self, sites: int, aside: int) -> int:
        return sites


@strategies.register
class TrimmedMean(_Robust):
    kind: str = "trimmed_mean"
    trim: float = Field(0.2, gt=0, lt=0.5)
    """The share of the sites to drop at each end."""

    def trimmed(self, sites: int, aside: int) -> int:
        return max(max(int(self.trim * sites), 1) - aside, 0)
