"""The releases that a study allows and what they may cost. Both sides compute it.

Costs are in μ²: a sum clipped to `clip` with noise σ costs (clip/σ)², and costs add up exactly.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gnnmed.errors import InputError
from gnnmed.privacy import accounting
from gnnmed.queries.base import Claim, queries
from gnnmed.splits import PARTS, Part
from gnnmed.study import Study


@dataclass(frozen=True)
class Allowance:
    claim: Claim
    share: float
    budget: float
    """What all the releases of one query may cost together. Zero with privacy off."""


class Plan(dict[str, Allowance]):
    """Allowances by the name of their query."""

    def __init__(self, study: Study) -> None:
        self._study = study
        claims = {name: claim for name, query in queries().items() if (claim := query.claim(study))}
        claims = {name: claim for name, claim in claims.items() if claim.alone} or claims
        if study.frozen:
            claims = {name: claim for name, claim in claims.items() if "test" in claim.parts}
        privacy = study.privacy
        whole = accounting.budget(privacy.epsilon, privacy.delta) if study.private else 0.0
        for name, claim in claims.items():
            share = _share(claim, claims)
            self[name] = Allowance(claim, share, whole * share)
        for name, allowance in self.items():
            if allowance.claim.sampling and study.private:
                self[name] = replace(allowance, budget=self._price_sampling(name))

    def _price_sampling(self, name: str) -> float:
        claim = self[name].claim
        assert claim.sampling
        others = max(
            sum(a.budget for key, a in self.items() if key != name and part in a.claim.parts)
            for part in claim.parts
        )
        privacy = self._study.privacy
        if claim.sampling.sums > (most := accounting.most_sampled_sums(privacy.delta)):
            rule = f"At δ = {privacy.delta:g}, a plan with sampling may have {most:,} steps in all."
            raise InputError(rule, place="training.steps", mend="Take fewer, or do not sample.")
        return accounting.sampled_budget(privacy.epsilon, privacy.delta, claim.sampling, others)

    def epsilon(self, costs: Mapping[str, float]) -> dict[Part, float]:
        """The ε that a patient in each part has spent, given each query's cost so far."""
        return {part: self._part_epsilon(part, costs) for part in PARTS}

    def _part_epsilon(self, part: Part, costs: Mapping[str, float]) -> float:
        exact, sampled = 0.0, []
        for name, cost in costs.items():
            claim = self[name].claim
            if part in claim.parts and claim.sampling:
                each = self[name].budget / claim.sampling.sums
                sampled.append((claim.sampling._replace(sums=round(cost / each)), each))
            elif part in claim.parts:
                exact += cost
        return accounting.epsilon(exact, self._study.privacy.delta, sampled)


def _share(claim: Claim, claims: Mapping[str, Claim]) -> float:
    """A claim's fixed share, or an equal cut of what the fixed shares leave in its parts."""
    if claim.share is not None:
        return claim.share
    cuts = []
    for part in claim.parts:
        shares = [other.share for other in claims.values() if part in other.parts]
        left = 1 - sum(share for share in shares if share is not None)
        if left <= 0:
            raise InputError(f"The study's shares leave nothing of the {part} part's budget.")
        cuts.append(left / shares.count(None))
    return min(cuts)
