"""Approving a study fixes its records; opening it brings them back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gnnmed.agreement import Agreement, parse_agreement
from gnnmed.network import Network
from gnnmed.patients import Patient
from gnnmed.plan import Plan
from gnnmed_client.ledger import Budget, Ledger
from gnnmed_client.workbench import Workbench


def approve(
    ledger: Ledger, agreement: Agreement, patients: Sequence[Patient], *, lifetime: Budget
) -> None:
    privacy = agreement.study.privacy
    cost = Budget(privacy.epsilon, privacy.delta)
    ledger.approve(
        agreement.digest,
        agreement.text,
        [(p.id, p.site, str(p.file), p.nbytes) for p in patients],
        cost if agreement.study.private else Budget(math.inf, 0),
        lifetime=lifetime,
    )


@dataclass(frozen=True)
class OpenStudy:
    """Held in memory only for speed: all of it comes from the ledger."""

    agreement: Agreement
    plan: Plan
    network: Network
    workbench: Workbench


def open_study(ledger: Ledger, digest: str, public: Path, site: str) -> OpenStudy:
    text, rows = ledger.approval(digest)
    agreement = parse_agreement(text, public)
    patients = [Patient(name, site, Path(file), nbytes) for name, site, file, nbytes in rows]
    network = Network(agreement.study)
    workbench = Workbench(patients, partial(agreement.study.part, site=site), network)
    return OpenStudy(agreement, Plan(agreement.study), network, workbench)
