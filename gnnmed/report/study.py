"""The report of a study: one page, and its figures as files of their own."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from gnnmed.explanations.biomarkers import FALSE_ALARM
from gnnmed.explanations.methods import METHODS
from gnnmed.report import figures, words
from gnnmed.report.brain import brain_figure
from gnnmed.report.evidence import Evidence, released_results
from gnnmed.report.page import render
from gnnmed.report.readings import Released
from gnnmed.storage.results import write_results
from gnnmed.study import Study

MOST_ROWS = 60
"""Of sites in a figure. Tables have them all."""
DEPLOYED = "gnnmed server report"
_RANKED = 12
_PART_NAMES = {"train": "Training", "calibration": "Calibration", "test": "Test"}


def report_files(evidence: Evidence) -> dict[str, str]:
    """`report.html` and `figures/*.svg`, by their paths."""
    drawn = _results_figures(evidence) | _biomarker_figures(evidence)
    if evidence.main.shift:
        drawn["shift"] = figures.shift_figure(dict(list(evidence.main.shift.items())[:MOST_ROWS]))
    if numbered := list(enumerate(evidence.releases, 1)):
        parts = {
            name: {at: row["share"] for at, row in numbered if part in row["parts"]}
            for part, name in _PART_NAMES.items()
        }
        drawn["budget"] = figures.budget_figure({k: v for k, v in parts.items() if v})
    study = evidence.study
    page = render(
        "report.html",
        **vars(evidence),
        drawn=drawn,
        strongest=_strongest(evidence),
        marker_names=words.marker_names(study.layout),
        headline=study.target.headline,
        method=METHODS[study.explanation.method].title,
        part_names=_PART_NAMES,
        false_alarm=FALSE_ALARM,
        most_rows=MOST_ROWS,
        version=version("gnnmed"),
    )
    return {"report.html": page} | {f"figures/{name}.svg": svg for name, svg in drawn.items()}


def _results_figures(evidence: Evidence) -> dict[str, str]:
    main, study, drawn = evidence.main, evidence.study, {}
    curves = dict(main.curves)
    if len(curves) == 1 and evidence.baseline:
        (own,), (other,) = curves.values(), evidence.baseline.curves.values()
        curves = {study.model.kind: own, f"{evidence.baseline.name} (baseline)": other}
    if curves:
        drawn["roc"] = figures.roc_figure(curves)
        drawn["reliability"] = figures.reliability_figure(main.curves, 10 if evidence.exact else 5)
    if main.chart:
        drawn["outcomes"] = figures.chart_figure(main.chart)
    if main.referral:
        drawn["referral"] = figures.referral_figure(main.referral)

    headline, chance = study.target.headline, words.CHANCE.get(study.target.headline)
    plots = [
        ("", main, headline, chance),
        ("-coverage", main, "coverage", study.uncertainty.coverage),
    ]
    if evidence.exact:
        plots.append(("-released", evidence.released, headline, chance))
    for suffix, reading, metric, reference in plots:
        for name, groups in (("sites", reading.by_site), ("subgroups", reading.by_subgroup)):
            rows = {key: row[metric] for key, row in groups.items() if metric in row}
            if metric in reading.overall and any(row["value"] is not None for row in rows.values()):
                shown, title = dict(list(rows.items())[:MOST_ROWS]), words.title(metric)
                plot = figures.forest_figure(shown, reading.overall[metric], title, reference)
                drawn[name + suffix] = plot
    return drawn


def _strongest(evidence: Evidence) -> list[int]:
    return np.argsort(-np.array(evidence.biomarkers.get("z", [])))[:_RANKED].tolist()


def _biomarker_figures(evidence: Evidence) -> dict[str, str]:
    found, study = evidence.biomarkers, evidence.study
    if not found:
        return {}
    z, names = np.array(found["z"]), words.marker_names(study.layout)
    top = _strongest(evidence)
    ranked = [f"{rank}. {names[at]}" for rank, at in enumerate(top, 1)]
    title = "Support from the test patients (z)"
    drawn = {
        "biomarkers": figures.ranking_figure(ranked, z[top].tolist(), title, found["threshold"])
    }
    if study.layout.positions is not None:
        marked = [region["index"] for region in found["regions"]]
        edges = {tuple(edge["ends"]): edge["z"] for edge in found["edges"]}
        drawn["brain"] = brain_figure(study, z.clip(0), marked or top, edges, faint=not marked)
    return drawn


def write_report(
    out: Path,
    study: Study,
    released: Released,
    guarantee: Mapping[str, Any],
    *,
    sites: Sequence[str],
    model: bytes | None = None,
) -> dict[str, Any]:
    """The report of a deployed study, from `Outcome.released` alone. Gives `results.json`."""
    evidence = Evidence(study, guarantee, sites, [released])
    results = {
        "study": study.model_dump(mode="json"),
        "sites": len(sites),
        "privacy": {**guarantee, "releases": evidence.releases},
        **released_results(evidence),
        "shift": evidence.released.shift,
        "folds": [{"released": released}],
    }
    weights = [("model.safetensors", model)] if model else []
    return write_results(out, DEPLOYED, results, [*report_files(evidence).items(), *weights])
