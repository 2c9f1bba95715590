"""Deciding on a study: what forbids it, and what approving it would mean."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from gnnmed.agreement import Agreement, runnable_agreement
from gnnmed.building import Built
from gnnmed.errors import InputError, InputErrors
from gnnmed.link import wire
from gnnmed.link.codes import Refusal
from gnnmed.plan import Plan
from gnnmed_client.admission import NobodyLeft, build_records
from gnnmed_client.approval import approve, cost_of, plan_facts
from gnnmed_client.budget import Budget
from gnnmed_client.ledger import Stale
from gnnmed_client.mechanism import mechanism
from gnnmed_client.policy import Policy
from gnnmed_client.site import Site

_ASK_AGAIN = "Ask the coordinator to submit the study again."
_PIN = "Pin the list that the consortium signed off, with `gnnmed site pin`."


def refuse(site: Site, digest: str, problems: list[InputError]) -> NoReturn:
    site.ledger.refused(study=digest, why=" ".join(problem.rule for problem in problems))
    raise InputErrors(problems)


def read_agreement(site: Site, digest: str, content: bytes) -> Agreement:
    """Refuses a text that is not the study of that digest, or that this site reads otherwise."""
    allowed = tuple(site.policy.plugins)
    try:
        wire.check_study_size(content)
        if hashlib.sha256(content).hexdigest() != digest:
            raise InputError("The study has been altered: it does not match its digest.")
        agreement = runnable_agreement(content.decode(), digest, site.public, allowed)
        Plan(agreement.study)
    except InputError as error:
        refuse(site, digest, getattr(error, "problems", [error]))
    except (ValueError, AttributeError, RecursionError):
        refuse(site, digest, [InputError("The study's text is misshapen.")])
    return agreement


@dataclass
class Review:
    site: Site
    agreement: Agreement
    cohort: str = ""
    built: Built | None = None

    @cached_property
    def policy(self) -> Policy:
        return self.site.policy

    @cached_property
    def peers(self) -> dict[str, str]:
        """For each other site: pinned, not pinned, or swapped."""
        pins = self.site.peers
        return {
            name: "not pinned" if name not in pins else "pinned" if pins[name] == key else "swapped"
            for name, key in sorted(self.agreement.roster.items())
            if name != self.site.name
        }

    @property
    def unpinned(self) -> list[str]:
        """For all the site knows, the coordinator invented them."""
        return [name for name, trust in self.peers.items() if trust != "pinned"]

    @property
    def undecided(self) -> bool:
        """Never approved. One that was turned down may yet be."""
        return self.site.ledger.state(self.agreement.digest) in (None, "rejected")

    @property
    def remaining(self) -> Budget:
        """After this study, for whichever of its patients has the least."""
        ids = [patient.id for patient in self.built.patients] if self.built else []
        most = self.site.ledger.most_reserved(ids, by_patient=self.policy.same_patient_ids)
        if self.undecided:
            most = most.plus(cost_of(self.agreement.study))
        return self.policy.lifetime.minus(most)

    def objections(self) -> list[InputError]:
        """All that forbids the study, before any record is read."""
        tests = [*self._on_roster(), *self._on_policy(), *self._on_ledger()]
        objections = [InputError(rule, mend=mend) for found, rule, mend in tests if found]
        return [*objections, *filter(None, [self.site.lost_withdrawals()])]

    def _on_roster(self) -> list[tuple[Any, str, str]]:
        site, agreement, least = self.site, self.agreement, self.policy.least_tolerance
        swapped = [name for name, trust in self.peers.items() if trust == "swapped"]
        shared = agreement.study.privacy.noise == "shared"
        return [
            (
                agreement.roster.get(site.name) != site.mask_key,
                "The roster does not have this site with its present key.",
                _ASK_AGAIN,
            ),
            (
                swapped,
                f"The roster's key for {', '.join(swapped)} is not the pinned one.",
                "Ask that site, not the coordinator, whether it has replaced its key.",
            ),
            (
                shared and agreement.tolerated < least,
                f"The study tolerates {agreement.tolerated} colluding sites, and the policy's "
                f"least_tolerance is {least}.",
                "Ask for a higher privacy.tolerate.",
            ),
            (
                shared and agreement.tolerated >= least > agreement.tolerated - len(self.unpinned),
                f"Not pinned: {', '.join(self.unpinned)}. Each may be the coordinator's own, so "
                f"fewer than {least} real sites could collude before the guarantee failed.",
                _PIN,
            ),
        ]

    def _on_policy(self) -> list[tuple[Any, str, str]]:
        study, policy = self.agreement.study, self.policy
        cost, largest = cost_of(study), Budget(policy.largest_epsilon, policy.largest_delta)
        file = self.site.folder / "policy.toml"
        return [
            (
                not study.private and not policy.allow_no_noise,
                "The study adds no noise, so it protects nobody.",
                f"For data that are public anyway, set allow_no_noise in {file}.",
            ),
            (
                study.private and not cost.within(largest),
                f"The study asks for {cost}, and the policy allows one study {largest}.",
                f"Ask for a smaller study, or change {file}.",
            ),
        ]

    def _on_ledger(self) -> list[tuple[Any, str, str]]:
        site, agreement, policy = self.site, self.agreement, self.policy
        ledger, cost = site.ledger, cost_of(agreement.study)
        state, fresh = ledger.state(agreement.digest), self.undecided
        spent = ledger.most_reserved([], by_patient=policy.same_patient_ids)
        return [
            (
                state == "ended" or site.offers[agreement.digest].state in wire.OVER,
                "The study is over at this site.",
                _ASK_AGAIN,
            ),
            (
                fresh
                and (
                    len(agreement.nonce) < 32 or agreement.ledgers.get(site.name) != ledger.identity
                ),
                "The study was not made for this ledger, so it may have run before a restoration.",
                _ASK_AGAIN,
            ),
            (
                fresh and agreement.study.private and not spent.plus(cost).within(policy.lifetime),
                f"The budget is too small: the study asks for {cost}, and only "
                f"{policy.lifetime.minus(spent)} remains.",
                "See `gnnmed site budget`.",
            ),
        ]

    def read_cohort(self, name: str) -> None:
        """Within `Site.changing_records`."""
        site, digest, least = self.site, self.agreement.digest, self.policy.smallest_cohort
        try:
            self.cohort, self.built = name, build_records(site, digest, self.agreement.study, name)
        except NobodyLeft as error:
            refuse(site, digest, [error])
        if len(self.built.patients) < least:
            rule = f"Fewer patients are left than the policy's smallest_cohort, {least}."
            left = ", ".join(f"{rows} {why}" for why, rows in self.built.left_out.items())
            refuse(site, digest, [InputError(rule, mend=left and f"Rows left out: {left}.")])

    def approve(self, *, by: str, ethics: str, expires: float) -> None:
        assert self.built
        site, agreement, policy = self.site, self.agreement, self.policy
        try:
            approve(
                site.ledger,
                agreement,
                self.built.patients,
                lifetime=policy.lifetime if agreement.study.private else Budget(math.inf, 1),
                by=by,
                ethics=ethics,
                expires=expires,
                by_patient=policy.same_patient_ids,
            )
        except Refusal as refusal:
            refuse(site, agreement.digest, [InputError(f"Not approved: {refusal}.")])
        except Stale:
            raise InputError("A patient has just withdrawn.", mend="Approve again.") from None

    def approve_again(self, *, by: str, ethics: str) -> None:
        """After an upgrade. What has been spent counts against the same plan as before."""
        ledger, digest, study = self.site.ledger, self.agreement.digest, self.agreement.study
        first = next(e for e in ledger.entries(digest) if e["event"] == "approved")
        if first["plan"] != plan_facts(Plan(study)):
            rule = "This gnnmed would make other releases than those that were approved."
            refuse(self.site, digest, [InputError(rule, mend=f"Reject it. {_ASK_AGAIN}")])
        ledger.approve_again(digest, mechanism(study), by, ethics)
