"""One round with the sites: call the roll, ask, add up the replies."""

import math
import time
from collections.abc import Mapping
from functools import reduce

import numpy as np
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid
from safetensors.torch import save
from torch import Tensor

from gnnmed.agreement import Agreement
from gnnmed.errors import StudyError
from gnnmed.link.codec import body_of, header_of, pack
from gnnmed.link.codes import Refusal
from gnnmed.link.protocol import Presence, Request, RollCall, Terms
from gnnmed.plan import Plan
from gnnmed.privacy import ring
from gnnmed.privacy.clipping import LARGEST_CLIP
from gnnmed.privacy.keystream import Words
from gnnmed.queries.base import Query, Total

_ROLL_CALL_SECONDS = 10.0
_PAUSE_SECONDS = 0.2


class RoundLost(StudyError):
    """A site that was in the round never answered. The others' budget stays spent."""


class Federation:
    def __init__(self, grid: Grid, agreement: Agreement) -> None:
        self.agreement, self.study = agreement, agreement.study
        self.plan = Plan(self.study)
        self.costs: dict[str, float] = {}
        """What has been asked for so far, in μ², by query."""
        self.round = 0
        self._grid = grid

    def ask(
        self,
        query: Query,
        *,
        clip: float = 1.0,
        fraction: float = 1.0,
        arguments: Mapping[str, Tensor] | None = None,
    ) -> Total:
        """Spend `fraction` of a query's allowance on one release, with its network as it stands."""
        allowance = self.plan[query.name]
        claim, nodes = allowance.claim, self._call_roll(self.sites(query))
        self.round += 1
        self.costs[query.name] = self.costs.get(query.name, 0) + allowance.budget * fraction
        terms = Terms(
            study=self.agreement.digest,
            round=self.round,
            query=query.name,
            sites=tuple(sorted(nodes)),
            clip=clip if self.study.private else LARGEST_CLIP,
            cost=allowance.budget * fraction / claim.sums,
        )
        tensors = query.network.state_dict()
        tensors |= {name: value.float() for name, value in (arguments or {}).items()}
        request = Request(terms, save({name: v.contiguous() for name, v in tensors.items()}))
        replies = self._collect(request, nodes, query.size)
        try:
            values = ring.decode(reduce(np.add, replies.values()), clip=terms.clip)
            readable = replies if claim.by_site else {}
            by_site = {
                site: ring.decode(words, clip=terms.clip) for site, words in readable.items()
            }
        except ValueError as error:
            raise RoundLost(f"Round {self.round} is lost: {error}.") from None
        variance = self.variance(query, len(nodes))
        noise = terms.clip * math.sqrt(variance / terms.cost) if variance else 0.0
        return Total(values, noise, terms.sites, by_site)

    def sites(self, query: Query) -> list[str]:
        """The sites that hold patients whom `query` reads."""
        tests = "test" in self.plan[query.name].claim.parts
        return sorted(self.agreement.roster) if tests else self.agreement.trainers

    def variance(self, query: Query, sites: int) -> float:
        """The variance of the noise in a total over so many sites, in units of σ²."""
        whole = self.plan[query.name].claim.whole_noise
        return sites * self.agreement.site_variance(sites, whole=whole)

    def _exchange(
        self, content: RecordDict, action: str, nodes: list[int], timeout: float
    ) -> dict[int, Message]:
        messages = [Message(content, node, f"query.{action}") for node in nodes]
        replies = self._grid.send_and_receive(messages, timeout=timeout)
        return {reply.metadata.src_node_id: reply for reply in replies}

    def _call_roll(self, sites: list[str]) -> dict[str, int]:
        """The node of each site that is ready, once they make a quorum."""
        content = pack(RollCall(study=self.agreement.digest))
        deadline = time.monotonic() + self.study.consortium.deadline
        while True:
            nodes = list(self._grid.get_node_ids())
            present = {}
            for node, reply in self._exchange(
                content, "roll_call", nodes, _ROLL_CALL_SECONDS
            ).items():
                try:
                    site = header_of(reply, Presence).site
                except Refusal:
                    continue
                if site in sites:
                    present[site] = node
            if len(present) >= self.agreement.quorum:
                return present
            if time.monotonic() > deadline:
                quorum = self.agreement.quorum
                raise StudyError(f"Only {len(present)} sites are ready; the quorum is {quorum}.")
            time.sleep(_PAUSE_SECONDS)

    def _collect(self, request: Request, nodes: dict[str, int], size: int) -> dict[str, Words]:
        """Every site's reply. One that stays quiet gets the same request again."""
        content = pack(request.terms, request.tensors)
        deadline = time.monotonic() + self.study.consortium.deadline
        words: dict[str, Words] = {}
        while True:
            waiting = {nodes[site]: site for site in nodes if site not in words}
            timeout = deadline - time.monotonic()
            if timeout <= 0:
                quiet = ", ".join(waiting.values())
                raise RoundLost(f"Round {self.round} is lost: no reply from {quiet}.")
            for node, reply in self._exchange(content, "release", list(waiting), timeout).items():
                words[waiting[node]] = self._words(reply, waiting[node], size)
            if len(words) == len(nodes):
                return words
            time.sleep(_PAUSE_SECONDS)

    def _words(self, reply: Message, site: str, size: int) -> Words:
        try:
            body = body_of(reply)
        except Refusal as refusal:
            raise StudyError(f"{site} refused round {self.round}: {refusal}.") from None
        if len(body) != 8 * (size + 1):
            raise RoundLost(f"Round {self.round} is lost: the reply of {site} has the wrong size.")
        return np.frombuffer(body, "<u8")
