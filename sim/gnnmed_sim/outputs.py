"""The files that a simulation leaves, and its summary."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from gnnmed.adaptation.local import adapted
from gnnmed.errors import InputError
from gnnmed.predictions import artefacts
from gnnmed.report.patients import case_name
from gnnmed.report.spreadsheet import csv_text
from gnnmed.report.study import report_files
from gnnmed.storage.model_file import SavedModel, guarantee, model_bytes
from gnnmed.storage.results import make_room, write_results
from gnnmed.study import Study
from gnnmed.terminal.console import plain
from gnnmed_sim.audit.verdict import Audit
from gnnmed_sim.folds import all_predictions
from gnnmed_sim.results import evidence_of
from gnnmed_sim.simulation import Simulation

SIMULATED = "gnnmed sim"
_LEADING = ("accuracy", "calibration_error", "coverage", "set_size")


def prepare_out(study: Study, out: Path) -> None:
    """Refuse a folder before the run, not after it."""
    if study.start and study.start.model.path.resolve() == (out / "model.safetensors").resolve():
        rule = "The study starts from this model, which its own would replace."
        raise InputError(rule, file=out / "model.safetensors", mend="Choose another --out.")
    make_room(out, SIMULATED)


def write_outputs(
    simulation: Simulation, out: Path | str, *, notice: str = "", audit: Audit | None = None
) -> dict[str, Any]:
    """The model that is written is the first fold's: two folds' together would cost 2ε."""
    if not simulation.built.patients[0].file.exists():
        mend = "Write the outputs inside the `with` block of the rehearsal."
        raise InputError("The patients' graphs are deleted already.", mend=mend)
    prepare_out(simulation.study, out := Path(out))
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
    }
    every = chain(files.items(), _maps(simulation))
    return write_results(out, SIMULATED, evidence.simulated, every)


def _maps(simulation: Simulation) -> Iterator[tuple[str, bytes]]:
    """The test patients' label maps and the like. Overlays are for a site's own report alone."""
    everyone = simulation.built.patients
    if not simulation.study.layout.dense:
        for fold in simulation.folds:
            tested = fold.study.in_part("test", everyone)
            network = adapted(fold.outcome.network, everyone)
            for patient, case, suffix, content in artefacts(network, tested):
                if suffix != ".overlay.png":
                    yield f"maps/{case_name(patient, case, with_site=True)}{suffix}", content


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
    doubt = ""
    if figures["metrics"][names[0]] is None:
        doubt = f"There is no {names[0]}: the test patients are too few, or their labels all alike."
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
        ("Note", doubt),
        ("Report", str(out / "report.html")),
    ]
    return "\n".join(f"{title:<10}{plain(text)}" for title, text in lines if text)
