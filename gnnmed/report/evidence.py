"""All that a study's report and its `results.json` are made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gnnmed.estimates import values_of
from gnnmed.plan import Plan
from gnnmed.report.readings import Reading, Released, biomarkers, released_reading
from gnnmed.splits import PARTS
from gnnmed.study import Study


@dataclass
class Evidence:
    study: Study
    guarantee: Mapping[str, Any]
    sites: Sequence[str]
    folds: Sequence[Released]
    """One, unless the study was cross-validated in a simulation."""
    exact: Reading | None = None
    baseline: Reading | None = None
    simulated: Mapping[str, Any] = field(default_factory=dict)
    """A simulation's `results.json`."""
    notice: str = ""
    appendices: Mapping[str, str] = field(default_factory=dict)
    """More sections, by title, as HTML that `render` gave."""

    def __post_init__(self) -> None:
        self.released = released_reading(self.study, self.folds)
        self.biomarkers = biomarkers(self.study, self.folds)
        self.main = self.exact or self.released
        self.releases = releases(self.study)


def releases(study: Study) -> list[dict[str, Any]]:
    """How the budget is divided: part by part, largest share first."""
    rows = sorted(
        Plan(study).items(), key=lambda r: (PARTS.index(r[1].claim.parts[0]), -r[1].share)
    )
    return [
        {"query": name, "purpose": a.claim.purpose, "parts": a.claim.parts, "share": a.share}
        for name, a in (rows if study.private else [])
    ]


def released_results(evidence: Evidence) -> dict[str, Any]:
    """What `results.json` holds of the releases. A swamped figure is null."""
    reading = evidence.released
    return {
        "released": values_of(reading.overall),
        "released_estimates": reading.overall,
        "released_by_site": reading.by_site,
        "released_by_subgroup": reading.by_subgroup,
        "released_referral": reading.referral,
        "biomarkers": evidence.biomarkers,
    }
