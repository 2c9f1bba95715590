"""The figures of a simulation, as they appear in `results.json`."""

from typing import Any

from gnnmed.adaptation.local import exact_shift
from gnnmed.model_file import guarantee
from gnnmed.plan import Plan
from gnnmed.report.intervals import headline_interval
from gnnmed.tasks.measures import mean_of_known
from gnnmed_sim.folds import all_predictions
from gnnmed_sim.simulation import Simulation


def results(simulation: Simulation) -> dict[str, Any]:
    study, built, folds = simulation.study, simulation.built, simulation.folds
    task, predictions = study.target, all_predictions(folds)
    metrics = task.metrics(predictions)
    released = [fold.outcome.released for fold in folds]
    return {
        "study": study.model_dump(mode="json"),
        "patients": len(built.patients),
        "sites": len({patient.site for patient in built.patients}),
        "left_out": dict(built.left_out),
        "skipped": [str(problem) for problem in built.skipped],
        "seed": simulation.seed,
        "privacy": _privacy(simulation),
        "metrics": metrics,
        "interval": headline_interval(task, predictions),
        "released": {
            name: mean_of_known([each[name] for each in released])
            for name in metrics
            if name in released[0]
        },
        "baseline_model": simulation.baseline_name,
        "baseline": simulation.baseline and task.metrics(all_predictions(simulation.baseline)),
        "by_site": {
            site: {
                "patients": rows["patient"].nunique(),
                **task.metrics(rows),
                "interval": headline_interval(task, rows),
            }
            for site, rows in predictions.groupby("site")
        },
        "shift": exact_shift(folds[0].outcome.network, built.patients),
        "folds": [
            {"metrics": task.metrics(fold.predictions), "released": fold.outcome.released}
            for fold in folds
        ],
    }


def _privacy(simulation: Simulation) -> dict[str, Any]:
    study = simulation.study
    promise = guarantee(study, seeded=simulation.seed is not None)
    if not study.private:
        return promise
    plan = Plan(study)
    return promise | {
        "epsilon": max(fold.epsilon or 0.0 for fold in simulation.folds),
        "releases": [
            {"query": name, "purpose": a.claim.purpose, "parts": a.claim.parts, "share": a.share}
            for name, a in plan.items()
        ],
    }
