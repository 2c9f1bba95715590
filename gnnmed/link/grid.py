"""The Flower Grid of the hospital link, as the process of one study sees it."""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence

from flwr.app import Message

from gnnmed.link.codec import refuse
from gnnmed.link.codes import Code, Refusal
from gnnmed.link.flower import BaseGrid, from_bytes, stamp, to_bytes
from gnnmed.link.relay import Relay
from gnnmed.link.wire import FIRST_NODE


class LinkGrid(BaseGrid):
    def __init__(self, relay: Relay, sites: Sequence[str], orphaned: Callable[[], None]) -> None:
        """Nodes are numbered in the order of `sites`. `orphaned` is called if the relay ends."""
        super().__init__()
        self._relay, self._sites = relay, dict(enumerate(sites, FIRST_NODE))
        self._tickets = itertools.count()
        self._sent: dict[str, tuple[int, Message]] = {}
        self._replies: dict[int, bytes | None] = {}
        self._arrival = threading.Condition()
        threading.Thread(target=self._listen, args=[orphaned], daemon=True).start()

    def _listen(self, orphaned: Callable[[], None]) -> None:
        for ticket, _, content in self._relay:
            with self._arrival:
                if ticket in self._replies:
                    self._replies[ticket] = content
                    self._arrival.notify_all()
        orphaned()

    def site_of(self, node: int) -> str | None:
        return self._sites[node]

    def get_node_ids(self) -> Iterable[int]:
        return list(self._sites)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = []
        for message in messages:
            ids.append(stamp(message))
            ticket = next(self._tickets)
            self._sent[ids[-1]], self._replies[ticket] = (ticket, message), None
            self._relay.send(ticket, message.metadata.dst_node_id, to_bytes(message))
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        arrived = [name for name in message_ids if self._has_arrived(name)]
        taken = [self._take(name) for name in arrived]
        return [_reply_to(message, content) for message, content in taken if content]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """Returns as soon as every site has replied or is known to be disconnected."""
        ids = list(self.push_messages(messages))
        with self._arrival:
            self._arrival.wait_for(lambda: all(map(self._has_arrived, ids)), timeout)
            replies = self.pull_messages(ids)
            for name in self._sent.keys() & ids:
                self._take(name)
        return replies

    def _has_arrived(self, name: str) -> bool:
        return name in self._sent and self._replies[self._sent[name][0]] is not None

    def _take(self, name: str) -> tuple[Message, bytes | None]:
        ticket, message = self._sent.pop(name)
        return message, self._replies.pop(ticket)


def _reply_to(message: Message, content: bytes) -> Message:
    """Who replies, and to what, follows from the connection and never from what a site wrote."""
    try:
        reply = from_bytes(content)
    except Refusal:
        return refuse(message, Code.MALFORMED)
    if reply.has_error():
        return Message(reply.error, reply_to=message)
    return Message(reply.content, reply_to=message)
