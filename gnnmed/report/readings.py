"""What is known of a model's results, in one form whether it was released or is exact."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch

from gnnmed.estimates import Estimates, Tally, added, from_predictions, from_tally
from gnnmed.explanations.biomarkers import findings
from gnnmed.queries.evaluation import Evaluation, SiteEvaluation, SubgroupEvaluation
from gnnmed.report.words import marker_names
from gnnmed.study import Study
from gnnmed.tasks.base import Chart
from gnnmed.tasks.curves import REFERRED, Curve, referral_curve

Released = Mapping[str, Any]
"""`Outcome.released`"""


@dataclass
class Reading:
    name: str
    overall: Estimates
    by_site: dict[str, Estimates] = field(default_factory=dict)
    by_subgroup: dict[str, Estimates] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    chart: Chart | None = None
    referral: list[dict[str, float | None]] = field(default_factory=list)
    """A metric among the cases that are kept, as more of the uncertain ones are `referred`."""
    shift: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def released_reading(study: Study, folds: Sequence[Released]) -> Reading:
    """From one study, or from the folds of a cross-validation, whose tallies add up."""
    task = study.target

    def tallies(query: str) -> dict[str, Tally]:
        each = defaultdict(list)
        for fold in folds:
            for name, tally in fold.get("tallies", {}).get(query, {}).items():
                each[name].append(tally)
        return {name: added(parts) for name, parts in each.items()}

    def estimates(query: str) -> dict[str, Estimates]:
        return {name: from_tally(task, tally) for name, tally in tallies(query).items()}

    reading = Reading(
        "Released",
        estimates(Evaluation.name).get("all", {}),
        estimates(SiteEvaluation.name),
        estimates(SubgroupEvaluation.name),
        shift=folds[0].get("shift", {}),
    )
    if task.headline in reading.overall and not reading.overall[task.headline]["swamped"]:
        total = torch.tensor(tallies(Evaluation.name)["all"]["values"], dtype=torch.float64)
        histograms = task.histograms(total).items()
        reading.curves = {name: Curve.binned(counts.numpy()) for name, counts in histograms}
    if len(reading.curves) == 1:
        reading.referral = referral_curve(*next(iter(reading.curves.values())).calls())
    return reading


def pooled_reading(name: str, study: Study, predictions: pd.DataFrame) -> Reading:
    curves = study.target.curves(predictions).items()
    overall = from_predictions(study.target, predictions)
    return Reading(name, overall, curves={key: Curve.exact(*curve) for key, curve in curves})


def exact_reading(study: Study, predictions: pd.DataFrame) -> Reading:
    """From the labelled rows that `predict` gave."""
    task, reading = study.target, pooled_reading("Exact", study, predictions)
    reading.chart = task.chart(predictions)
    for site, rows in predictions.groupby("site"):
        reading.by_site[str(site)] = from_predictions(task, rows)
    for name in study.evaluation.subgroups:
        for level in study.evaluation.names(name, study.variables[name]):
            if len(rows := predictions[predictions[f"subgroup_{name}"] == level]):
                reading.by_subgroup[f"{name}: {level}"] = from_predictions(task, rows)
    doubt = next((name for name in ("uncertainty", "epistemic") if name in predictions), None)
    if doubt:
        metric = "accuracy" if "accuracy" in reading.overall else task.headline
        ranked = predictions.sort_values(doubt, kind="stable")
        for share in REFERRED:
            kept = ranked[: max(1, round((1 - share) * len(ranked)))]
            reading.referral.append({"referred": share, metric: task.metrics(kept)[metric]})
    return reading


def biomarkers(study: Study, folds: Sequence[Released]) -> dict[str, Any]:
    """The group explanation, which is empty if none was released. Positions count from zero."""
    supports = [fold["support"] for fold in folds if fold.get("support")]
    if not supports:
        return {}
    regions, names = findings([each["regions"] for each in supports]), marker_names(study.layout)
    edges: dict[tuple[int, int], float] = {}
    if first := next((each for each in supports if "edges" in each), None):
        links = findings([first["edges"]])
        edges = {tuple(first["pairs"][at]): links["z"][at] for at in links["found"]}
    return {
        "method": study.explanation.method,
        "z": regions["z"],
        "threshold": regions["threshold"],
        "regions": [
            {"index": at, "name": names[at], "z": regions["z"][at]} for at in regions["found"]
        ],
        "edges": [
            {"ends": list(ends), "names": [names[at] for at in ends], "z": z}
            for ends, z in edges.items()
            if set(ends) <= set(regions["found"])
        ],
    }
