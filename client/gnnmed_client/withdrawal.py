"""A patient withdraws consent. The coordinator is not told."""

from pathlib import Path
from typing import Any

from gnnmed.errors import InputError
from gnnmed.options import read_toml
from gnnmed.readers.cells import fold
from gnnmed_client.site import Site


def withdraw(site: Site, patient: str, *, unseen: bool, again: bool) -> dict[str, Any]:
    """Gives the receipt. The site's folder keeps only a keyed hash of the id."""
    ledger, ids = site.ledger, _ids_of(site, patient.strip())
    if not (unseen or again or any(ledger.studies_of(i) or ledger.has_withdrawn(i) for i in ids)):
        mend = "Check the id. To keep such a patient out of later studies, pass --unseen."
        raise InputError(f'No approved study has a patient "{patient}".', mend=mend)
    entry = ledger.withdraw(ids, again=again)
    with site.changing_records():
        # All of both: a summary holds something of each patient, and either can be made again.
        site.purge("cache")
        site.purge("results")
    ledger.scrub()
    studies = ledger.studies()
    return {
        "site": site.name,
        "patient": ids,
        "time": entry["time"],
        "log_entry": entry["number"],
        "studies": [
            {"study": digest, "name": studies[digest]["name"], "releases_made": made}
            for digest, made in entry["studies"].items()
        ],
    }


def _ids_of(site: Site, patient: str) -> list[str]:
    """With every id that a cohort file merges with it."""
    ids = {patient}
    for file in (Path(cohort["file"]) for cohort in site.cohorts.values()):
        merged = read_toml(file).get("merge", {}) if file.exists() else {}
        pairs = [(alias, str(kept)) for alias, kept in merged.items()]
        own = {fold(kept) for alias, kept in pairs if fold(patient) in (fold(alias), fold(kept))}
        ids.update(*(pair for pair in pairs if fold(pair[1]) in own))
    return sorted(ids)
