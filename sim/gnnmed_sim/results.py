"""The figures of a simulation, as they appear in `results.json` and in the report."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from gnnmed.adaptation.local import exact_shift
from gnnmed.estimates import Estimates, values_of
from gnnmed.queries.evaluation import SiteEvaluation
from gnnmed.report.evidence import Evidence, released_results
from gnnmed.report.readings import Released, exact_reading, pooled_reading
from gnnmed.storage.model_file import guarantee
from gnnmed.study import Study
from gnnmed_sim.folds import Fold, all_predictions
from gnnmed_sim.simulation import Simulation


def evidence_of(simulation: Simulation) -> Evidence:
    """What the report shows. Its `simulated` is `results.json`."""
    study, built, folds = simulation.study, simulation.built, simulation.folds
    exact = exact_reading(study, all_predictions(folds))
    exact.shift = exact_shift(folds[0].outcome.network, built.patients)
    promise = guarantee(study, seeded=simulation.seed is not None)
    if study.private:
        promise["epsilon"] = max(fold.epsilon or 0.0 for fold in folds)
    sites = sorted({patient.site for patient in built.patients})
    evidence = Evidence(study, promise, sites, [_released(fold) for fold in folds], exact)
    if simulation.baseline and simulation.baseline is not folds:
        rows = all_predictions(simulation.baseline)
        evidence.baseline = pooled_reading(simulation.baseline_name, study, rows)
    evidence.simulated = _results(simulation, evidence)
    return evidence


def _released(fold: Fold) -> Released:
    """Without the tallies of sites that kept no test patients back, which are noise alone."""
    released = fold.outcome.released
    by_site = released["tallies"].get(SiteEvaluation.name)
    if fold.study.split.test or not by_site:
        return released
    tested = {site: by_site[site] for site in fold.study.consortium.test_only if site in by_site}
    return {**released, "tallies": {**released["tallies"], SiteEvaluation.name: tested}}


def _results(simulation: Simulation, evidence: Evidence) -> dict[str, Any]:
    study, built, folds, exact = simulation.study, simulation.built, simulation.folds, evidence.main
    task, predictions = study.target, all_predictions(folds)
    tested = predictions.groupby("site")["patient"].nunique()

    def row(estimates: Estimates) -> dict[str, Any]:
        return {**values_of(estimates), "interval": estimates[task.headline]["interval"]}

    return {
        "study": study.model_dump(mode="json"),
        "patients": len(built.patients),
        "sites": len(evidence.sites),
        "left_out": dict(built.left_out),
        "skipped": [str(problem) for problem in built.skipped],
        "seed": simulation.seed,
        "faults": simulation.faults.model_dump(exclude_defaults=True),
        "scheme": "patients" if folds[0].study.split.test else "sites",
        "privacy": {**evidence.guarantee, "releases": evidence.releases},
        "metrics": values_of(exact.overall),
        "interval": exact.overall[task.headline]["interval"],
        "intervals": {name: estimate["interval"] for name, estimate in exact.overall.items()},
        "baseline_model": simulation.baseline_name,
        "baseline": simulation.baseline and values_of((evidence.baseline or exact).overall),
        "by_site": {
            site: {"patients": int(tested[site]), **row(estimates)}
            for site, estimates in exact.by_site.items()
        },
        "by_subgroup": {name: row(estimates) for name, estimates in exact.by_subgroup.items()},
        "referral": exact.referral,
        **_trust(study, predictions),
        "shift": exact.shift,
        **released_results(evidence),
        "folds": [
            {
                "metrics": task.metrics(fold.predictions),
                "traffic": [asdict(each) for each in fold.traffic],
                "released": {k: v for k, v in fold.outcome.released.items() if k not in _SUMS},
            }
            for fold in folds
        ],
    }


_SUMS = ("tallies", "support")
"""Long lists of noised sums, which the rest of the results read out."""


def _trust(study: Study, predictions: pd.DataFrame) -> dict[str, Any]:
    """How the flags and the sets behaved."""
    task, kept = study.target, predictions[~predictions["refer"]]
    flags = predictions["unfamiliar"].dropna()
    of_class = {name: predictions[predictions["label"] == name] for name in task.strata}
    return {
        "referred": float(predictions["refer"].mean()),
        "kept": task.metrics(kept) if len(kept) else None,
        "unfamiliar": float(flags.mean()) if len(flags) else None,
        "coverage_by_class": {
            name: task.metrics(rows)["coverage"] for name, rows in of_class.items() if len(rows)
        },
    }
