"""The files of `gnnmed site predict` and `explain`. They name patients, and stay at the site."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from gnnmed.estimates import Estimates
from gnnmed.explanations.methods import METHODS
from gnnmed.explanations.tables import Explanations
from gnnmed.patients import Patient
from gnnmed.predictor import Predictor
from gnnmed.report.brain import brain_figure
from gnnmed.report.figures import ranking_figure
from gnnmed.report.page import render
from gnnmed.report.spreadsheet import csv_text
from gnnmed.report.words import node_names
from gnnmed.sections.assessment import Method

_MOST_ROWS, _MOST_DRAWN, _MARKED, _LINES = 500, 20, 8, 15

Files = Iterator[tuple[str, str | bytes]]


def prediction_files(
    model: Predictor, patients: Sequence[Patient], table: pd.DataFrame, estimates: Estimates
) -> Files:
    """Names and contents, one at a time, since a cohort's masks may not fit in memory."""
    yield "predictions.csv", csv_text(table)
    overlays: list[dict[str, Any]] = []
    several = len({patient.site for patient in patients}) > 1
    for patient, case, suffix, content in model.artefacts(patients):
        yield case_name(patient, case, with_site=several) + suffix, content
        if suffix.endswith(".overlay.png") and len(overlays) < _MOST_DRAWN:
            overlays.append({"patient": patient.id, "image": content})
    shown = table[:_MOST_ROWS].astype(object)
    page = render(
        "predictions.html",
        study=model.study,
        cases=len(table),
        referred=int(table["refer"].sum()),
        columns=list(table),
        rows=shown.where(shown.notna(), None).to_dict("records"),
        estimates=estimates,
        overlays=overlays,
        notes=model.notes,
    )
    yield "predictions.html", page


def case_name(patient: Patient, case: int, *, with_site: bool) -> str:
    """What the files of one case are called, before their suffix."""
    name = _file_name(f"{patient.site}-{patient.id}" if with_site else patient.id)
    return f"{name}+{case}" if case > 1 else name


def _file_name(text: str) -> str:
    """An id that is not a plain name keeps what it can, and a digest that tells it apart."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", text)[-80:]
    return plain if plain == text else f"{plain}.{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def explanation_files(
    model: Predictor, patients: Sequence[Patient], found: Explanations, method: Method
) -> Files:
    for name, table in found._asdict().items():
        if len(table):
            yield f"{name}.csv", csv_text(table)
    ids = [patient.id for patient in patients[:_MOST_DRAWN]]
    few = Explanations(*(rows[rows["patient"].isin(ids)] if len(rows) else rows for rows in found))
    drawn = [_drawn(model, few, patient) for patient in patients[:_MOST_DRAWN]]
    values = {"method": METHODS[method], "patients": len(patients), "drawn": drawn}
    yield "explanations.html", render("explanations.html", study=model.study, **values)


def _drawn(model: Predictor, found: Explanations, patient: Patient) -> dict[str, Any]:
    study, cases = model.study, model.predict([patient])

    def mean(table: pd.DataFrame, keys: list[str]) -> pd.Series:
        """Over the patient's cases, strongest first."""
        if table.empty:
            return pd.Series()
        rows = table[(table["patient"] == patient.id) & (table["site"] == patient.site)]
        rows = rows if study.layout.dense else rows[rows["case"] == 1]
        values = rows.groupby(keys)["attribution"].sum() / max(rows["case"].nunique(), 1)
        return values.sort_values(key=abs, ascending=False)

    regions, features = mean(found.regions, ["node"]), mean(found.features, ["feature"])
    names = node_names(study.layout)
    top = regions.index[:_MARKED].tolist()
    labels = [f"{k}. {names[n - 1] if names else f'Node {n}'}" for k, n in enumerate(top, 1)]
    figures = {}
    if study.layout.positions is not None:
        lines = mean(found.edges, ["node_a", "node_b"]).iloc[:_LINES]
        edges = {(one - 1, other - 1): value for (one, other), value in lines.items()}
        marked = [node - 1 for node in top]
        figures["Where"] = brain_figure(study, regions.sort_index().to_numpy(), marked, edges)
    if len(regions) > 1:
        figures["Nodes"] = ranking_figure(labels, regions.iloc[:_MARKED].tolist(), "Attribution", 0)
    if len(features):
        shown = features.iloc[:_MARKED]
        figures["Features"] = ranking_figure(list(shown.index), shown.tolist(), "Attribution", 0)
    return {"patient": patient.id, "cases": cases.to_dict("records"), "figures": figures}
