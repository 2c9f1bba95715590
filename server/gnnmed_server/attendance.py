"""Which sites are in a round. Calling the roll costs nothing."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from gnnmed.agreement import Agreement
from gnnmed.errors import StudyError
from gnnmed.link.codec import header_of, pack
from gnnmed.link.codes import Refusal
from gnnmed.link.flower import may_speak_for
from gnnmed.link.protocol import Presence, RollCall

log = logging.getLogger("gnnmed.coordinator")

_PAUSE_SECONDS = 0.2
_ROLL_CALL_SECONDS = 120.0
_ABSENT = "not connected"


class Clock(Protocol):
    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


@dataclass(frozen=True)
class Watch:
    """How a study bears with its sites. The default suits sites that nobody will come to mend."""

    patient: bool = False
    """Wait for a quorum for ever, and give a site that fails until the deadline to recover."""
    grace: float = 0.0
    """Seconds that a round waits for a site which was in the last one."""
    waiting: Callable[[str], None] = lambda why: None
    asking: Callable[[int, str], None] = lambda number, query: None
    lost: Callable[[str], None] = log.warning
    clock: Clock = time
    """A simulator's own, so that its sites can be late without anyone waiting."""

    def pause(self, waited: float) -> None:
        """Longer as a wait goes on."""
        self.clock.sleep(min(_PAUSE_SECONDS + waited / 20, 5))


def exchange(
    grid: Grid, content: RecordDict, action: str, nodes: Collection[int], timeout: float
) -> dict[int, Message]:
    messages = [Message(content, node, f"query.{action}") for node in nodes]
    replies = grid.send_and_receive(messages, timeout=timeout) if messages else []
    return {r.metadata.src_node_id: r for r in replies if r.metadata.src_node_id in nodes}


class Attendance:
    def __init__(self, grid: Grid, agreement: Agreement, watch: Watch) -> None:
        self.expected: Collection[str] = agreement.roster
        """The sites that a round gives some grace."""
        self._grid, self._agreement, self._watch = grid, agreement, watch
        self._names: dict[int, str] = {}
        self._excuses: dict[str, str] = {}
        self._barred: dict[str, str] = {}
        self._strikes: Counter[str] = Counter()
        self._resting_until: dict[str, int] = {}

    def bar(self, site: str, why: str) -> None:
        """Leave out a site that would lose every round that it was in."""
        self._barred[site] = why

    def strike(self, site: str, number: int) -> None:
        """A site that keeps going quiet sits out 0, 1, 3, 7… rounds, if the quorum can spare it."""
        self._resting_until[site] = number + 2 ** self._strikes[site]
        self._strikes[site] += 1

    def find(self, skip: Collection[int] = ()) -> dict[str, int]:
        """The node of each site that is ready now."""
        content = pack(RollCall(study=self._agreement.digest))
        timeout = min(_ROLL_CALL_SECONDS, self._agreement.study.consortium.deadline)
        nodes = set(self._grid.get_node_ids()).difference(skip)
        claims: dict[str, list[int]] = defaultdict(list)
        self._excuses = {}
        for node, reply in exchange(self._grid, content, "roll_call", nodes, timeout).items():
            try:
                site = header_of(reply, Presence).site
            except Refusal as refusal:
                for name in self._agreement.roster:
                    if self._names.get(node) == name or may_speak_for(self._grid, node, name):
                        self._excuses[name] = str(refusal)
                continue
            if may_speak_for(self._grid, node, site) is not False:
                claims[site].append(node)
                self._names[node] = site
        self._excuses |= {s: "two nodes claim its name" for s in claims if len(claims[s]) > 1}
        return {site: nodes[0] for site, nodes in claims.items() if len(nodes) == 1}

    def call(self, sites: Collection[str], number: int) -> dict[str, int]:
        """The nodes of those of `sites` that will be in a round, once they make a quorum."""
        quorum, watch, start = self._agreement.quorum, self._watch, self._watch.clock.monotonic()
        deadline = self._agreement.study.consortium.deadline
        wanted = [site for site in sites if site not in self._barred]
        limit = math.inf if watch.patient else deadline * (len(wanted) >= quorum)
        while True:
            found, waited = self.find(), self._watch.clock.monotonic() - start
            present = {site: found[site] for site in wanted if site in found}
            reasons = dict.fromkeys(sites, _ABSENT) | self._excuses | self._barred
            absent = {site: reasons[site] for site in sites if site not in present}
            late = [
                site for site, why in absent.items() if why == _ABSENT and site in self.expected
            ]
            if len(present) < quorum:
                listing = "; ".join(f"{site}: {why}" for site, why in absent.items())
                why = f"Sites ready: {len(present)}; the quorum is {quorum}. {listing}."
                if waited >= limit:
                    raise StudyError(why)
                watch.waiting(why)
            elif not late or waited >= min(watch.grace, deadline):
                rested = {
                    s: n for s, n in present.items() if self._resting_until.get(s, 0) <= number
                }
                return rested if len(rested) >= quorum else present
            self._watch.pause(waited)
