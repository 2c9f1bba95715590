"""Approving a study fixes its records; opening it brings them back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gnnmed.agreement import Agreement, runnable_agreement
from gnnmed.errors import InputError
from gnnmed.link.codes import Code, Refusal
from gnnmed.network import Network
from gnnmed.patients import Patient
from gnnmed.plan import Plan
from gnnmed.study import Study
from gnnmed_client.budget import Budget
from gnnmed_client.ledger import Approval, Ledger
from gnnmed_client.mechanism import mechanism
from gnnmed_client.workbench import Workbench


def cost_of(study: Study) -> Budget:
    privacy = study.privacy
    return Budget(privacy.epsilon, privacy.delta) if study.private else Budget(math.inf, 0)


def approve(
    ledger: Ledger,
    agreement: Agreement,
    patients: Sequence[Patient],
    *,
    lifetime: Budget,
    **signed: Any,
) -> None:
    """`signed` holds the optional fields of an `Approval`."""
    study = agreement.study
    ledger.approve(
        Approval(
            agreement.digest, study.name, agreement.text, cost_of(study), mechanism(study), **signed
        ),
        [(p.id, p.site, _place(p.file, ledger), p.nbytes) for p in patients],
        lifetime=lifetime,
        roster=sorted(agreement.roster),
        plan=plan_facts(Plan(study)),
    )


def _place(file: Path, ledger: Ledger) -> str:
    """From the ledger's folder if it can be, so that the two may move together."""
    home = ledger.path.parent
    return str(file.relative_to(home) if file.is_relative_to(home) else file.absolute())


def approved_patients(ledger: Ledger, digest: str) -> list[Patient]:
    home, rows = ledger.path.parent, ledger.patients(digest)
    return [Patient(name, site, home / file, nbytes) for name, site, file, nbytes in rows]


def plan_facts(plan: Plan) -> dict[str, Any]:
    """A plan as the audit log keeps it."""
    return {
        name: {
            "purpose": allowance.claim.purpose,
            "parts": list(allowance.claim.parts),
            "masked": not allowance.claim.by_site,
            "allowance": float(f"{allowance.budget:.9g}"),
        }
        for name, allowance in plan.items()
    }


@dataclass(frozen=True)
class OpenStudy:
    """Held in memory only for speed: all of it comes from the ledger."""

    agreement: Agreement
    plan: Plan
    network: Network
    workbench: Workbench
    revision: int


def open_study(ledger: Ledger, digest: str, public: Path, site: str, *, batches: bool) -> OpenStudy:
    with ledger.snapshot():
        revision, patients = ledger.require_open(digest), approved_patients(ledger, digest)
    try:
        agreement = runnable_agreement(ledger.agreement(digest), digest, public)
    except InputError:
        raise Refusal(Code.CHANGED) from None
    study = agreement.study
    if mechanism(study) != ledger.mechanism(digest):
        raise Refusal(Code.CHANGED)
    network = Network(study)
    workbench = Workbench(patients, partial(study.part, site=site), network, batches=batches)
    return OpenStudy(agreement, Plan(study), network, workbench, revision)
