"""The calls of the hospital link. gRPC carries them, over mutual TLS and in no other way.

    Enrol     an invitation, or a certificate that is running out, for a new certificate
    Sync      where a site stands on each study, for the studies on offer
    Fetch     a study's text, one of its public files, or its final model
    Exchange  a stream of Flower messages, with a reply to each

Sites make every call. None of them submits or manages a study.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from gnnmed.errors import InputError
from gnnmed.options import Digest
from gnnmed.version import PROTOCOL

SERVICE = f"gnnmed.v{PROTOCOL}.Link"

LARGEST_MESSAGE = 512 << 20
LARGEST_STUDY = 8 << 20
LARGEST_PUBLIC_FILES = 512 << 20
"""All those of one study together."""
LARGEST_HEAD = 2048
FIRST_NODE = 100

OPTIONS = [
    ("grpc.max_receive_message_length", LARGEST_MESSAGE),
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 40_000),
    ("grpc.http2.ping_timeout_ms", 40_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]

NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,49}"
NAME_RULE = "A site's name has up to 50 letters, digits, dots, hyphens and underscores."

Stance = Literal["approved", "rejected", "ended"]
State = Literal["offered", "running", "waiting", "finished", "failed", "cancelled"]
OVER = ("finished", "failed", "cancelled")


class Invitation(BaseModel):
    """Its certificate is good for one call of Enrol, and for nothing else."""

    format: Literal["gnnmed-invitation-1"] = "gnnmed-invitation-1"
    site: str = Field(pattern=f"^{NAME}$")
    address: str
    authority: str
    credential: str


class Enrolment(BaseModel):
    request: str = Field(max_length=4096)
    """A certificate signing request."""
    audit_key: Digest


class Enrolled(BaseModel):
    certificate: str
    owed: tuple[Annotated[float, Field(ge=0)], Annotated[float, Field(ge=0)]]
    """The (ε, δ) that this name approved under an earlier audit key, whose ledger is lost."""

    model_config = {"ser_json_inf_nan": "constants"}


class Standing(BaseModel):
    mask_key: Digest
    ledger: str = Field(pattern=r"^[0-9a-f]{32}$")
    version: str = Field(max_length=50)
    stances: dict[Digest, Stance] = Field(max_length=100_000)


class Offer(BaseModel):
    study: Digest
    name: str = Field(max_length=100)
    epsilon: float | None = Field(allow_inf_nan=False)
    sites: int
    state: State
    files: dict[Digest, str] = Field(max_length=1000)
    """The names of the study's public files."""


class News(BaseModel):
    head: str = Field(max_length=LARGEST_HEAD)
    """The last that the site lodged."""
    offers: list[Offer]


class Wanted(BaseModel):
    study: Digest
    item: Literal["agreement", "model"] | Digest


def check_study_size(text: bytes) -> None:
    if len(text) > LARGEST_STUDY:
        rule = f"The resolved study is past the limit of {LARGEST_STUDY >> 20} MiB."
        raise InputError(rule, mend="Shorten its lists.")


def frame(head: str, message: bytes = b"") -> bytes:
    """A unit of Exchange: the head of the site's audit log, and a Flower message or nothing."""
    return b"".join([head.encode(), b"\n", message])


def unframe(content: bytes) -> tuple[str, memoryview]:
    """A `ValueError` if it is not a frame."""
    end = content.index(b"\n", 0, LARGEST_HEAD)
    return content[:end].decode("ascii"), memoryview(content)[end + 1 :]
