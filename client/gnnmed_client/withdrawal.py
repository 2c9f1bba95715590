"""A patient withdraws consent. The coordinator is not told."""

import time
from pathlib import Path
from typing import Any

from gnnmed.console import moment
from gnnmed.errors import InputError
from gnnmed.options import read_toml
from gnnmed_client.site import Site


def withdraw(site: Site, patient: str, *, unseen: bool, again: bool) -> dict[str, Any]:
    """The receipt, which is not kept: the site's folder holds only a keyed hash of the id."""
    ledger, ids = site.ledger, _ids_of(site, patient.strip())
    if not (unseen or again or any(ledger.studies_of(i) or ledger.has_withdrawn(i) for i in ids)):
        mend = "Check the id. To keep such a patient out of later studies, pass --unseen."
        raise InputError(f'No approved study has a patient "{patient}".', mend=mend)
    number, releases = ledger.withdraw(ids, again=again)
    with site.changing_records():
        # All of both: a summary holds something of each patient, and either can be made again.
        site.purge("cache")
        site.purge("results")
    ledger.scrub()
    studies = ledger.studies()
    return {
        "site": site.name,
        "patient": ids,
        "time": moment(time.time()),
        "log_entry": number,
        "studies": [
            {"study": digest, "name": studies[digest]["name"], "releases_made": made}
            for digest, made in releases.items()
        ],
    }


def _ids_of(site: Site, patient: str) -> list[str]:
    """With every id that a cohort file merges with it."""
    ids = {patient}
    for file in (Path(cohort["file"]) for cohort in site.cohorts.values()):
        merged = read_toml(file).get("merge", {}) if file.exists() else {}
        kept = str(merged.get(patient, patient))
        ids |= {kept, *(alias for alias, other in merged.items() if str(other) == kept)}
    return sorted(ids)
