"""The one way out of a site.

    one vector per patient → clip → sum → add noise → mask → record in the ledger → send

Nothing computed from patients reaches the coordinator except the bytes that `Door.release` returns.
"""

import logging
import math
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from gnnmed.chunks import Chunk
from gnnmed.link.codes import Code, Refusal
from gnnmed.link.protocol import LEAST_COST, Request, Terms
from gnnmed.plan import Allowance
from gnnmed.privacy import ring
from gnnmed.privacy.clipping import clipped_sum
from gnnmed.privacy.masks import Masker, partners
from gnnmed.privacy.noise import SecretRandom
from gnnmed.queries.base import Claim, Query, queries
from gnnmed_client.approval import OpenStudy, open_study
from gnnmed_client.ledger import Charge, Ledger, Stale

log = logging.getLogger("gnnmed.site")


class Door:
    def __init__(
        self,
        site: str,
        ledger: Ledger,
        masker: Masker,
        public: Path,
        *,
        random: SecretRandom | None = None,
        batches: bool = True,
    ) -> None:
        """`public` is the folder of the studies' public files."""
        self.site, self.ledger = site, ledger
        self._masker, self._public, self._batches = masker, public, batches
        self._random = random or SecretRandom()
        self._open: dict[str, OpenStudy] = {}
        self._lock = threading.Lock()

    def require_ready(self, digest: str) -> None:
        """Raise unless a request could be answered now, or the site would lose a round for all."""
        with self._lock:
            self.ledger.require_room(8 * self._study(digest).network.size)

    def release(self, request: Request) -> bytes:
        """Answer a request, or raise a `Refusal` whose cause does not depend on any patient."""
        while True:
            with self._lock, suppress(Stale):
                return self._release(request)

    def forget(self) -> None:
        """Drop from memory the records of studies that have ended or lost a patient."""
        with self._lock:
            self._open = {
                d: s for d, s in self._open.items() if self.ledger.revision(d) == s.revision
            }

    def _release(self, request: Request) -> bytes:
        terms = request.terms
        study = self._study(terms.study)
        allowance = self._admit(terms, study)
        cost, budget = terms.cost * allowance.claim.sums, allowance.budget
        charge = Charge(
            terms.study, terms.round, request.digest, terms.query, cost, budget, study.revision
        )
        if (stored := self.ledger.check(charge)) is not None:
            return stored
        reply, memory = self._compute(request, study, allowance.claim)
        return self.ledger.record(charge, reply, memory, sites=len(terms.sites), clip=terms.clip)

    def _study(self, digest: str) -> OpenStudy:
        revision = self.ledger.require_open(digest)
        if digest not in self._open or self._open[digest].revision != revision:
            self._open[digest] = open_study(
                self.ledger, digest, self._public, self.site, batches=self._batches
            )
        return self._open[digest]

    def _admit(self, terms: Terms, study: OpenStudy) -> Allowance:
        agreement, sites = study.agreement, set(terms.sites)
        if (
            len(sites) < len(terms.sites)
            or self.site not in sites
            or not sites <= agreement.roster.keys()
            or agreement.roster[self.site] != self._masker.public_key
        ):
            raise Refusal(Code.BAD_ROSTER)
        if len(sites) < agreement.quorum:
            raise Refusal(Code.BELOW_QUORUM)
        allowance = study.plan.get(terms.query)
        if allowance is None or (agreement.study.private and terms.cost < LEAST_COST):
            raise Refusal(Code.OUTSIDE_PLAN)
        sampling = allowance.claim.sampling
        if sampling and not math.isclose(terms.cost, allowance.budget / sampling.sums):
            raise Refusal(Code.OUTSIDE_PLAN)
        return allowance

    def _compute(
        self, request: Request, study: OpenStudy, claim: Claim
    ) -> tuple[bytes, bytes | None]:
        terms, agreement = request.terms, study.agreement
        query = queries()[terms.query](agreement.study, study.network)
        arguments = _load_tensors(request.tensors, query)
        variance = agreement.site_variance(len(terms.sites), whole=claim.whole_noise)
        sigma = terms.clip * math.sqrt(variance / terms.cost) if variance else 0.0
        paid = iter(range(claim.sums))

        def private_sum() -> Tensor:
            if next(paid, None) is None:
                raise Refusal(Code.OUTSIDE_PLAN)
            total = self._sum(study, query, claim, arguments, terms.clip)
            return total.add_(self._random.normal(query.size), alpha=sigma) if sigma else total

        kept = self.ledger.memory(terms.study)
        memory = load(kept) if kept else {}
        study.network.site.settle(self.site, memory)
        values = query.answer(private_sum, arguments, memory)
        words = ring.encode(values, clip=terms.clip, sites=len(terms.sites))
        if not claim.by_site:
            names = partners(self.site, list(terms.sites), agreement.study.privacy.tolerate)
            peers = {name: agreement.roster[name] for name in names}
            self._masker.apply(words, peers=peers, binding=request.digest)
        return words.tobytes(), save(memory) if claim.remembers else None

    def _sum(
        self,
        study: OpenStudy,
        query: Query,
        claim: Claim,
        arguments: Mapping[str, Tensor],
        clip: float,
    ) -> Tensor:
        def clipped(chunk: Chunk) -> Tensor:
            at_hand = {name: value.to(chunk.owner.device) for name, value in arguments.items()}
            vectors = query.vectors(chunk, at_hand)
            total, finite = clipped_sum(vectors, clip=clip, patients=len(chunk.patients))
            for (at,) in (~finite).nonzero().tolist():
                log.warning("Patient %s contributes nothing: not finite.", chunk.patients[at].id)
            return total.view(query.size).cpu()

        def sample(patients: int) -> Tensor:
            assert claim.sampling
            return self._random.uniform(patients) < claim.sampling.rate

        sums = study.workbench.run(
            clipped,
            claim.parts,
            prepared=query.prepared,
            sample=sample if claim.sampling else None,
            seed=self._random.seed,
        )
        return sum(sums, torch.zeros(query.size, dtype=torch.float64))


def _load_tensors(content: bytes, query: Query) -> dict[str, Tensor]:
    """Put the coordinator's state into the query's network, and give the query's arguments."""
    state = query.network.state_dict()
    expected = {name: (tuple(value.shape), value.dtype) for name, value in state.items()}
    expected |= {name: (shape, torch.float32) for name, shape in query.arguments.items()}
    try:
        tensors = load(content)
    except (SafetensorError, KeyError, ValueError, RuntimeError):
        raise Refusal(Code.MALFORMED) from None
    received = {name: (tuple(value.shape), value.dtype) for name, value in tensors.items()}
    if received != expected or not all(np.isfinite(v.numpy()).all() for v in tensors.values()):
        raise Refusal(Code.MALFORMED)
    query.network.load_state_dict({name: tensors[name] for name in state})
    return {name: tensors[name] for name in query.arguments}
