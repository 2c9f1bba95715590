"""All that a coordinator and a site say to each other."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from pydantic import Field

from gnnmed.options import Digest, Options
from gnnmed.privacy.clipping import LARGEST_CLIP, SMALLEST_CLIP

LEAST_COST = 1e-9
"""A cheaper sum would have more noise than the ring has room for."""


class RollCall(Options):
    study: Digest


class Presence(Options):
    site: str = Field(max_length=200)


class Terms(Options):
    study: Digest
    round: int = Field(ge=1, lt=2**62)
    query: str = Field(max_length=100)
    sites: tuple[str, ...]
    clip: float = Field(ge=SMALLEST_CLIP, le=LARGEST_CLIP)
    cost: float = Field(ge=0)
    """(clip/σ)² for each private sum in the release. Zero with privacy off."""


@dataclass(frozen=True)
class Request:
    """The same for every site in a round."""

    terms: Terms
    tensors: bytes
    """The network's state and the query's arguments, in safetensors format."""

    @cached_property
    def digest(self) -> bytes:
        digest = hashlib.sha256(hashlib.sha256(self.terms.model_dump_json().encode()).digest())
        digest.update(self.tensors)
        return digest.digest()
