"""How a site stands: its studies, its budget and its health."""

from datetime import UTC, datetime, timedelta
from typing import Any

from gnnmed.errors import InputError
from gnnmed.link import certificates, wire
from gnnmed.terminal.console import moment
from gnnmed_client import mechanism
from gnnmed_client.audit import Broken
from gnnmed_client.budget import Budget
from gnnmed_client.membership import STANCES, link_of
from gnnmed_client.site import Site

CONNECTED = "Connected."
UPGRADED = "needs a new approval"

_NOTICE = timedelta(days=14)


def studies(site: Site) -> list[dict[str, Any]]:
    held, rows = site.ledger.studies(), []
    for digest, offer in site.offers.items():
        own, model = held.get(digest, {}), site.study_folder(digest) / "model.safetensors"
        decision = STANCES.get(own.get("state", ""), "undecided")
        if decision == "approved" and not mechanism.is_installed(own["mechanism"]):
            decision = UPGRADED
        if own or offer.state not in wire.OVER:
            rows.append(
                {
                    "study": digest,
                    "name": own.get("name", offer.name),
                    "epsilon": offer.epsilon,
                    "sites": offer.sites,
                    "decision": decision,
                    "state": offer.state,
                    "releases": own.get("releases", 0),
                    "expires": moment(own.get("expires")),
                    "model": str(model) if model.exists() else None,
                }
            )
    return rows


def budget(site: Site) -> dict[str, Any]:
    """With accounts for each patient, `reserved` is that of whoever has spent most."""
    ledger, policy = site.ledger, site.policy
    shared = ledger.reserved(shared_only=policy.same_patient_ids)
    own = ledger.reserved_by_patient().values() if policy.same_patient_ids else ()
    most = shared.plus(Budget.largest(own))
    return {
        "accounts": "one for each patient" if policy.same_patient_ids else "one for the site",
        "lifetime": policy.lifetime,
        "reserved": most,
        "remaining": policy.lifetime.minus(most),
        "for_a_new_patient": policy.lifetime.minus(shared),
        "studies": [
            {
                "study": digest,
                **{name: study[name] for name in ("name", "state", "epsilon", "delta", "releases")},
                "charged": bool(study["charged"]),
            }
            for digest, study in ledger.studies().items()
            if study["epsilon"]
        ],
    }


def status(site: Site) -> dict[str, Any]:
    link, state = link_of(site), site.folder / "state.txt"
    running = site.is_running and state.exists()
    return {
        "name": site.name,
        "line_for_the_peers_list": f"{site.name} {site.mask_key}",
        "audit_key": site.witness.public_key,
        "coordinator": link and link["address"],
        "certificate_expires": link and f"{certificates.end_of_term(site.key('link')):%F}",
        "connection": state.read_text("utf-8") if running else "Not running.",
        "pinned": sorted(site.peers.keys() - {site.name}),
        "cohorts": list(site.cohorts),
        "open_studies": [s["name"] for s in site.ledger.studies().values() if s["state"] == "open"],
        "folder": str(site.folder),
    }


def ailments(site: Site) -> list[str]:
    found = site.ailments()
    try:
        site.policy, site.witness.verify()
        if site.is_running and (connection := status(site)["connection"]) != CONNECTED:
            found.append(connection)
        if (end := certificates.end_of_term(site.key("link"))) < datetime.now(UTC) + _NOTICE:
            found.append(f"The certificate expires on {end:%F}.")
    except (Broken, InputError) as error:
        found.append(str(error))
    if site.ledger.lost_withdrawals:
        found.append(f"Withdrawals to enter again: {site.ledger.lost_withdrawals}.")
    for study in studies(site):
        if study["decision"] == UPGRADED:
            found.append(f"{study['name']} {UPGRADED}, since gnnmed has changed.")
        files = [site.folder / row[2] for row in site.ledger.patients(study["study"])]
        if study["decision"] == "approved" and not all(file.exists() for file in files):
            found.append(f"Approved records of {study['name']} are missing from the disk.")
    return found
