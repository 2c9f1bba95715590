"""One round with the sites: call the roll, ask, add up the replies."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from flwr.serverapp import Grid
from torch import Tensor

from gnnmed.agreement import Agreement
from gnnmed.errors import StudyError
from gnnmed.link.codec import body_of, pack
from gnnmed.link.codes import Code, Refusal
from gnnmed.link.protocol import Request, Terms
from gnnmed.plan import Plan
from gnnmed.privacy import ring
from gnnmed.privacy.clipping import LARGEST_CLIP
from gnnmed.privacy.keystream import Words
from gnnmed.queries.base import Query, Total
from gnnmed.storage.tensors import tensor_bytes
from gnnmed_server.attendance import Attendance, Watch, exchange
from gnnmed_server.journal import Journal, Round

_MENDABLE = (Code.FAILED, Code.CHANGED)
"""Refusals that a site's administrator may put right before the deadline."""


class RoundLost(StudyError):
    """A site that was in the round never answered. The others' budget stays spent."""


class Federation:
    def __init__(
        self,
        grid: Grid,
        agreement: Agreement,
        *,
        journal: Journal | None = None,
        watch: Watch | None = None,
    ) -> None:
        self.agreement, self.study = agreement, agreement.study
        self.plan = Plan(self.study)
        self.costs: dict[str, float] = {}
        """What has been asked for so far, in μ², by query."""
        self.round = 0
        self.lost: list[str] = []
        """Each round that was lost, and why."""
        self.rounds_of = dict.fromkeys(sorted(agreement.roster), 0)
        """How many finished rounds each site was in."""
        self._grid, self._journal, self._watch = grid, journal, watch or Watch()
        self._attendance = Attendance(grid, agreement, self._watch)

    def ask(
        self,
        query: Query,
        *,
        clip: float = 1.0,
        fraction: float = 1.0,
        arguments: Mapping[str, Tensor] | None = None,
    ) -> Total:
        """Spend `fraction` of a query's allowance on one release, with its network as it stands.

        A stage that the study can do without goes in `with suppress(RoundLost)`.
        """
        allowance = self.plan[query.name]
        self.round += 1
        self.costs[query.name] = self.costs.get(query.name, 0) + allowance.budget * fraction
        wanted = Terms(
            study=self.agreement.digest,
            round=self.round,
            query=query.name,
            sites=(),
            clip=clip if self.study.private else LARGEST_CLIP,
            cost=allowance.budget * fraction / allowance.claim.sums,
        )
        done = self._journal and self._journal.finished(self.round)
        terms, outcome = done or self._run(wanted, query, arguments or {})
        _require_same(wanted, terms)
        self._attendance.expected = terms.sites
        if isinstance(outcome, str):
            self.lost.append(f"Round {self.round} ({query.name}) is lost: {outcome}.")
            self._watch.lost(self.lost[-1])
            raise RoundLost(self.lost[-1])
        for site in terms.sites:
            self.rounds_of[site] += 1
        return outcome

    def ask_in_halves(self, query: Query) -> Total:
        """As exact as one release, and it survives a lost round: for what a study cannot lack."""
        totals = []
        for _ in range(2):
            with suppress(RoundLost):
                totals.append(self.ask(query, fraction=0.5))
        if not totals:
            raise StudyError(f"The study cannot go on. {' '.join(self.lost[-2:])}")
        one, other = totals[0], totals[-1]
        if one is other or one.sites != other.sites:
            return max(totals, key=lambda total: len(total.sites))
        by_site = {site: (one.by_site[site] + other.by_site[site]) / 2 for site in one.by_site}
        return Total((one.values + other.values) / 2, one.noise / math.sqrt(2), one.sites, by_site)

    @property
    def attendance(self) -> dict[str, Any]:
        """Who took part and what was lost, for a study's results."""
        return {"rounds": self.round, "rounds_by_site": self.rounds_of, "lost_rounds": self.lost}

    def sites(self, query: Query) -> list[str]:
        """The sites that hold patients whom `query` reads."""
        tests = "test" in self.plan[query.name].claim.parts
        return sorted(self.agreement.roster) if tests else self.agreement.trainers

    def variance(self, query: Query, sites: int) -> float:
        """The variance of the noise in a total over so many sites, in units of σ²."""
        whole = self.plan[query.name].claim.whole_noise
        return sites * self.agreement.site_variance(sites, whole=whole)

    def _run(self, wanted: Terms, query: Query, arguments: Mapping[str, Tensor]) -> Round:
        if request := self._journal and self._journal.pending(self.round):
            _require_same(wanted, request.terms)
            nodes = {}
        else:
            nodes = self._attendance.call(self.sites(query), self.round)
            tensors = query.network.state_dict()
            tensors |= {name: value.float() for name, value in arguments.items()}
            terms = wanted.model_copy(update={"sites": tuple(sorted(nodes))})
            request = Request(terms, tensor_bytes(tensors))
            if self._journal:
                self._journal.begin(request)
        self._watch.asking(self.round, query.name)
        replies = self._collect(request, nodes, query.size)
        terms = request.terms
        done = Round(
            terms, replies if isinstance(replies, str) else self._add(terms, query, replies)
        )
        if self._journal:
            self._journal.finish(done)
        return done

    def _collect(
        self, request: Request, nodes: dict[str, int], size: int
    ) -> dict[str, Words] | str:
        """Every site's reply, or why not. One that stays quiet gets the same request again."""
        content, start = pack(request.terms, request.tensors), self._watch.clock.monotonic()
        deadline = self.study.consortium.deadline
        words: dict[str, Words] = {}
        waiting = dict.fromkeys(request.terms.sites, "no reply")
        searched = False
        while True:
            asked = {nodes[site]: site for site in waiting if site in nodes}
            timeout = max(deadline - (self._watch.clock.monotonic() - start), 0)
            final = []
            for node, reply in exchange(self._grid, content, "release", asked, timeout).items():
                site = asked[node]
                try:
                    words[site] = _words(body_of(reply), size)
                    del waiting[site]
                except Refusal as refusal:
                    waiting[site] = f"refused round {self.round} ({refusal})"
                    if not (self._watch.patient and refusal.code in _MENDABLE):
                        final.append(site)
                        self._attendance.bar(site, waiting[site])
            if not waiting:
                return words
            why = "; ".join(f"{site}: {waiting[site]}" for site in final or waiting)
            if final:
                return why
            if (waited := self._watch.clock.monotonic() - start) >= deadline:
                for site in waiting:
                    self._attendance.strike(site, self.round)
                return why
            if asked or searched:
                self._watch.waiting(f"Round {self.round} is held up by {why}.")
                self._watch.pause(waited)
            found = self._attendance.find(skip=[nodes[site] for site in words])
            nodes |= {site: node for site, node in found.items() if site in waiting}
            searched = True

    def _add(self, terms: Terms, query: Query, replies: dict[str, Words]) -> Total | str:
        words = np.zeros(query.size + 1, "<u8")
        for reply in replies.values():
            words += reply
        readable = sorted(replies) if self.plan[query.name].claim.by_site else []
        try:
            values = ring.decode(words, clip=terms.clip)
            by_site = {site: ring.decode(replies[site], clip=terms.clip) for site in readable}
        except ValueError as error:
            return str(error)
        variance = self.variance(query, len(replies))
        noise = terms.clip * math.sqrt(variance / terms.cost) if variance else 0.0
        return Total(values, noise, terms.sites, by_site)


def _words(body: bytes, size: int) -> Words:
    if len(body) != 8 * (size + 1):
        raise Refusal(Code.MALFORMED)
    return np.frombuffer(body, "<u8")


def _require_same(wanted: Terms, sent: Terms) -> None:
    numbers = (wanted.clip, sent.clip), (wanted.cost, sent.cost)
    if wanted.query != sent.query or not all(math.isclose(*n, rel_tol=1e-4) for n in numbers):
        raise StudyError(
            f"Round {sent.round} is not what this version of gnnmed would ask, so the study cannot "
            "be resumed as it was approved. Submit it again."
        )
