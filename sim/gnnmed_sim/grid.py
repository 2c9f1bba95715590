"""A Flower Grid whose nodes live in this process."""

from collections.abc import Iterable, Sequence

from flwr.app import Message
from flwr.clientapp import ClientApp

from gnnmed.link.flower import BaseGrid, new_context, stamp


class LocalGrid(BaseGrid):
    def __init__(self, app: ClientApp, nodes: Sequence[int]) -> None:
        super().__init__()
        self._app, self._nodes = app, nodes
        self._replies: dict[str, Message] = {}

    def get_node_ids(self) -> Iterable[int]:
        return self._nodes

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = []
        for message in messages:
            ids.append(stamp(message))
            if (reply := self.deliver(message)) is not None:
                self._replies[ids[-1]] = reply
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(name) for name in message_ids if name in self._replies]

    def deliver(self, message: Message) -> Message | None:
        """A node's reply, or None if it stays quiet."""
        return self._app(message, new_context(message.metadata.dst_node_id))
