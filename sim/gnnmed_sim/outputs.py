"""The files that a simulation leaves, and its summary."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gnnmed.adaptation.local import adapted
from gnnmed.predictions import artefacts
from gnnmed.report.evidence import report_files, write_files
from gnnmed.report.patients import case_name
from gnnmed.report.spreadsheet import csv_text
from gnnmed.storage.files import drafting, write_whole
from gnnmed.storage.model_file import SavedModel, guarantee, model_bytes
from gnnmed.terminal.stopping import uninterrupted
from gnnmed_sim.audit.verdict import Audit
from gnnmed_sim.folds import all_predictions
from gnnmed_sim.results import evidence_of
from gnnmed_sim.simulation import Simulation

_LEADING = ("accuracy", "calibration_error", "coverage", "set_size")


def write_outputs(
    simulation: Simulation, out: Path, *, notice: str = "", audit: Audit | None = None
) -> dict[str, Any]:
    """The model that is written is the first fold's: two folds' together would cost 2ε."""
    evidence, first = evidence_of(simulation), simulation.folds[0]
    evidence.notice = notice
    if audit:
        evidence.appendices = {"Audit": audit.section()}
        evidence.simulated = {**evidence.simulated, "audit": audit.figures()}
    promise = guarantee(first.study, seeded=simulation.seed is not None)
    files: dict[str, str | bytes] = {
        "predictions.csv": csv_text(all_predictions(simulation.folds)),
        **report_files(evidence),
        "model.safetensors": model_bytes(SavedModel(first.study, first.outcome.network, promise)),
        "results.json": json.dumps(evidence.simulated, indent=2, allow_nan=False),
    }
    with ExitStack() as together, drafting(out) as draft:
        _write_maps(simulation, draft / "maps")
        together.enter_context(uninterrupted())
        write_files(out, files)
    return dict(evidence.simulated)


def _write_maps(simulation: Simulation, folder: Path) -> None:
    """The test patients' label maps and the like. Overlays are for a site's own report alone."""
    everyone = simulation.built.patients
    if not simulation.study.layout.dense:
        for fold in simulation.folds:
            tested = fold.study.in_part("test", everyone)
            network = adapted(fold.outcome.network, everyone)
            for patient, case, suffix, content in artefacts(network, tested):
                if suffix != ".overlay.png":
                    folder.mkdir(parents=True, exist_ok=True)
                    write_whole(
                        folder / (case_name(patient, case, with_site=True) + suffix), content
                    )


def summary(figures: dict[str, Any], out: Path) -> str:
    names = list(figures["metrics"])
    shown = [name for name in names if len(names) < 7 or name in (names[0], *_LEADING)]

    def listing(metrics: dict[str, float | None], absent: str = "unknown") -> str:
        return ", ".join(
            f"{name} {absent if metrics[name] is None else format(metrics[name], '.3f')}"
            for name in shown
            if name in metrics
        )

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
        ("Released", listing(figures["released"], "swamped" if privacy["epsilon"] else "unknown")),
        ("Baseline", listing(figures["baseline"] or {})),
        ("Report", str(out / "report.html")),
    ]
    return "\n".join(f"{title:<10}{text}" for title, text in lines if text)
