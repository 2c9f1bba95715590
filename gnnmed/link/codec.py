"""The protocol as Flower messages. Each has a JSON header and a body of bytes."""

from typing import TypeVar

from flwr.app import ConfigRecord, Error, Message, RecordDict
from pydantic import BaseModel, ValidationError

from gnnmed.link.codes import Code, Refusal

T = TypeVar("T", bound=BaseModel)

_LARGEST_HEADER = 1 << 20


def pack(header: BaseModel | None = None, body: bytes = b"") -> RecordDict:
    text = header.model_dump_json() if header else ""
    return RecordDict({"gnnmed": ConfigRecord({"header": text, "body": body})})


def header_of(message: Message, model: type[T]) -> T:
    text = _field(message, "header")
    if not isinstance(text, str) or len(text) > _LARGEST_HEADER:
        raise Refusal(Code.MALFORMED)
    try:
        return model.model_validate_json(text)
    except ValidationError:
        raise Refusal(Code.MALFORMED) from None


def body_of(message: Message) -> bytes:
    body = _field(message, "body")
    if not isinstance(body, bytes):
        raise Refusal(Code.MALFORMED)
    return body


def refuse(message: Message, code: Code) -> Message:
    return Message(Error(int(code), ""), reply_to=message)


def _field(message: Message, name: str) -> object:
    """One field of a message. A refusal that the message carries is raised."""
    if message.has_error():
        known = message.error.code in set(Code)
        raise Refusal(Code(message.error.code) if known else Code.FAILED)
    record = message.content.config_records.get("gnnmed")
    return None if record is None else record.get(name)
