"""The base of gnnmed's Grids, and the only place that touches Flower's private names."""

import uuid
from collections.abc import Iterable

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

_RUN = _COORDINATOR = 1


def new_context(node: int = _COORDINATOR) -> Context:
    return Context(_RUN, node, node_config={}, state=RecordDict(), run_config={})


def stamp(message: Message) -> str:
    """Give a message the id that a SuperLink would, so that it can be replied to."""
    message.metadata.__dict__["_message_id"] = uuid.uuid4().hex
    return message.metadata.message_id


class BaseGrid(Grid):
    """A subclass lists its nodes, and pushes and pulls messages."""

    def __init__(self) -> None:
        TaskIdentity.run_id = TaskIdentity.task_id = _RUN
        TaskIdentity.node_id = _COORDINATOR
        self._run = Run.create_empty(_RUN)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self.pull_messages(self.push_messages(messages))
