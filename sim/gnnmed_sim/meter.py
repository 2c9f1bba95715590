"""A Grid that records what each round costs."""

import time
from dataclasses import dataclass

from flwr.app import Message
from flwr.clientapp import ClientApp

from gnnmed.link.codec import body_of, header_of
from gnnmed.link.codes import Refusal
from gnnmed.link.protocol import Terms
from gnnmed.queries.gradient import Gradient
from gnnmed_sim.grid import LocalGrid


@dataclass
class Traffic:
    """One round. Bytes are those of the payloads, over all sites and repeats."""

    query: str
    sites: int
    replies: int = 0
    bytes_down: int = 0
    bytes_up: int = 0
    seconds: float = 0.0
    """Of all the sites' work, done one after another."""
    slowest: float = 0.0


class MeteredGrid(LocalGrid):
    def __init__(self, app: ClientApp, nodes: list[int]) -> None:
        super().__init__(app, nodes)
        self.traffic: dict[int, Traffic] = {}
        self.checkpoints: dict[int, bytes] = {}
        """The tensors that were sent after 1, 2, 4 … rounds of training."""
        self._steps = 0

    def deliver(self, message: Message) -> Message | None:
        try:
            terms, body = header_of(message, Terms), body_of(message)
        except Refusal:
            return self.carry(message, None)
        if terms.round not in self.traffic:
            self.traffic[terms.round] = Traffic(terms.query, len(terms.sites))
            if terms.query == Gradient.name:
                if self._steps.bit_count() == 1:
                    self.checkpoints[self._steps] = body
                self._steps += 1
        traffic, start = self.traffic[terms.round], time.perf_counter()
        reply = self.carry(message, terms)
        seconds = time.perf_counter() - start
        traffic.seconds += seconds
        traffic.slowest = max(traffic.slowest, seconds)
        traffic.bytes_down += len(body)
        if reply is not None and reply.has_content():
            traffic.replies += 1
            traffic.bytes_up += len(body_of(reply))
        return reply

    def carry(self, message: Message, terms: Terms | None) -> Message | None:
        """`terms` is None for a roll call."""
        return super().deliver(message)
