"""The files that a simulation leaves, and its summary."""

import json
from pathlib import Path
from typing import Any

from gnnmed.files import write_whole
from gnnmed.model_file import SavedModel, guarantee, model_bytes
from gnnmed.report.figures import forest_figure, roc_figure
from gnnmed.report.page import render
from gnnmed.report.spreadsheet import csv_text
from gnnmed.tasks.classes import Classes
from gnnmed_sim.folds import all_predictions
from gnnmed_sim.results import results
from gnnmed_sim.simulation import Simulation

_MOST_CURVES = 10


def write_outputs(simulation: Simulation, out: Path, *, notice: str = "") -> dict[str, Any]:
    """Write the four files. The model is the first fold's: two folds' together would cost 2ε."""
    figures, first = results(simulation), simulation.folds[0]
    promise = guarantee(first.study, seeded=simulation.seed is not None)
    files: dict[str, str | bytes] = {
        "predictions.csv": csv_text(all_predictions(simulation.folds)),
        "report.html": _report(simulation, figures, notice),
        "model.safetensors": model_bytes(SavedModel(first.study, first.outcome.network, promise)),
        "results.json": json.dumps(figures, indent=2, allow_nan=False),
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_whole(out / name, content)
    return figures


def _report(simulation: Simulation, figures: dict[str, Any], notice: str) -> str:
    task, roc = simulation.study.target, None
    if isinstance(task, Classes):
        runs = {
            simulation.baseline_name: simulation.baseline,
            simulation.study.model.kind: simulation.folds,
        }
        curves = {
            f"{model}: {name}": curve
            for model, folds in runs.items()
            if folds
            for name, curve in task.curves(all_predictions(folds)).items()
        }
        roc = roc_figure(dict(list(curves.items())[-_MOST_CURVES:]))
    rows = {site: (row[task.headline], row["interval"]) for site, row in figures["by_site"].items()}
    rows["All sites"] = figures["metrics"][task.headline], figures["interval"]
    return render(
        "simulation.html",
        results=figures,
        headline=task.headline,
        notice=notice,
        roc=roc,
        forest=forest_figure(rows, task.headline),
    )


def summary(figures: dict[str, Any], out: Path) -> str:
    def listing(metrics: dict[str, float | None]) -> str:
        return ", ".join(f"{k} {value:.3f}" for k, value in metrics.items() if value is not None)

    privacy, spent = figures["privacy"], "off"
    if privacy["epsilon"] is not None:
        spent = f"ε = {privacy['epsilon']:.3g}, δ = {privacy['delta']:g}, {privacy['noise']} noise"
        spent += "; seeded, so the model is not private" if privacy["seeded"] else ""
    lines = [
        (
            "Study",
            f"{figures['study']['name']}, {figures['patients']} patients, {figures['sites']} sites",
        ),
        ("Left out", ", ".join(f"{why} {rows}" for why, rows in figures["left_out"].items())),
        *(("Skipped", problem) for problem in figures["skipped"]),
        ("Privacy", spent),
        ("Exact", listing(figures["metrics"])),
        ("Released", listing(figures["released"])),
        ("Baseline", listing(figures["baseline"] or {})),
        ("Report", str(out / "report.html")),
    ]
    return "\n".join(f"{title:<10}{text}" for title, text in lines if text)
