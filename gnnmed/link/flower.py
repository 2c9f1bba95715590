"""The base of gnnmed's Grids, and the only place that touches Flower's private names."""

import uuid
from collections.abc import Iterable

from flwr.app import Context, Message, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as Proto
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from gnnmed.link.codes import Code, Refusal

_RUN = _COORDINATOR = 1


def new_context(node: int = _COORDINATOR) -> Context:
    return Context(_RUN, node, node_config={}, state=RecordDict(), run_config={})


def stamp(message: Message) -> str:
    """Give a message the id that a SuperLink would, so that it can be replied to."""
    message.metadata.__dict__["_message_id"] = uuid.uuid4().hex
    return message.metadata.message_id


def take_identity() -> None:
    """Flower makes no message in a process that has not done this."""
    TaskIdentity.run_id = TaskIdentity.task_id = _RUN
    TaskIdentity.node_id = _COORDINATOR


def to_bytes(message: Message) -> bytes:
    return message_to_proto(message).SerializeToString()


def from_bytes(content: bytes | memoryview) -> Message:
    try:
        return message_from_proto(Proto.FromString(content))
    except Exception:
        raise Refusal(Code.MALFORMED) from None


def may_speak_for(grid: Grid, node: int, site: str) -> bool | None:
    """Whether a node has proved that it is `site`. None on a Grid that knows no names."""
    proved = grid.site_of(node) if isinstance(grid, BaseGrid) else None
    return None if proved is None else proved == site


class BaseGrid(Grid):
    """A subclass lists its nodes, and pushes and pulls messages."""

    def __init__(self) -> None:
        take_identity()
        self._run = Run.create_empty(_RUN)

    def site_of(self, node: int) -> str | None:
        """The name in a node's certificate, if nodes have certificates."""
        return None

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
