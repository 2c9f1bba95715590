"""A site's statement on one study: who approved it, what left, and how the model does here."""

from typing import Any

from gnnmed.agreement import parse_agreement
from gnnmed.errors import InputError
from gnnmed.patients import Patient
from gnnmed.plan import Plan
from gnnmed.predictions import predict
from gnnmed.report.page import render
from gnnmed.storage.model_file import load_model
from gnnmed.study import Study
from gnnmed_client.approval import approved_patients
from gnnmed_client.site import Site


def statement(site: Site, digest: str) -> dict[str, Any]:
    entries = site.ledger.entries(digest)
    approvals = [entry for entry in entries if entry["event"].startswith("approved")]
    if not approvals:
        raise InputError("This site never approved the study, so nothing left it.")
    study = parse_agreement(site.ledger.agreement(digest), site.public).study
    patients = approved_patients(site.ledger, digest)
    sent = [entry for entry in entries if entry["event"] == "released"]
    return {
        "site": site.name,
        "study": digest,
        "name": study.name,
        "privacy": study.privacy.model_dump(),
        "approvals": approvals,
        "ended": next((entry for entry in entries if entry["event"] == "ended"), None),
        "refusals": [entry for entry in entries if entry["event"] == "refused"],
        "columns": study.columns,
        "patients": len(patients),
        "spent": Plan(study).epsilon(site.ledger.costs(digest)) if study.private else None,
        "releases": [
            terms | {"count": len(own), "bytes": sum(entry["bytes"] for entry in own)}
            for query, terms in approvals[0]["plan"].items()
            for own in [[entry for entry in sent if entry["query"] == query]]
        ],
        "local": _local_results(site, digest, study, patients),
    }


def statement_page(figures: dict[str, Any]) -> str:
    return render("statement.html", **figures)


def _local_results(
    site: Site, digest: str, study: Study, patients: list[Patient]
) -> dict[str, Any] | None:
    """Exact, on the site's own test patients."""
    model = site.study_folder(digest) / "model.safetensors"
    tested = [p for p in patients if study.part(p.id, site.name) == "test" and p.file.exists()]
    if study.census or not tested or not model.exists():
        return None
    saved = load_model(model, site.policy.plugins)
    if saved.study.model_dump(mode="json") != study.model_dump(mode="json"):
        raise InputError("The coordinator sent the model of another study.", file=model)
    rows = predict(saved.network, tested)
    rows = rows[rows["labelled"]]
    metrics = study.target.metrics(rows) if len(rows) else {}
    return {"patients": int(rows["patient"].nunique()), "metrics": metrics}
