"""What every query provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor

from gnnmed.chunks import Chunk
from gnnmed.network import Network
from gnnmed.privacy.accounting import Sampling
from gnnmed.privacy.clipping import Vectors
from gnnmed.registry import import_all
from gnnmed.splits import Part
from gnnmed.study import Study


@dataclass(frozen=True)
class Claim:
    """What a query asks of a study's budget."""

    purpose: str
    """In words that an administrator can approve."""
    parts: tuple[Part, ...]
    share: float | None = None
    """Of each part's budget. None takes what the other queries leave."""
    sums: int = 1
    """Private sums in one release. More than one carry their whole noise."""
    sampling: Sampling | None = None
    by_site: bool = False
    """The coordinator reads each site's reply, which is unmasked and carries its whole noise."""
    remembers: bool = False
    """The site keeps something of the release, which therefore carries its whole noise."""
    alone: bool = False
    """The study makes no other release."""

    @property
    def whole_noise(self) -> bool:
        return self.by_site or self.remembers or self.sums > 1


class Total(NamedTuple):
    """What the coordinator learns from one release."""

    values: Tensor
    noise: float
    """The standard deviation that one private sum adds to each value."""
    sites: tuple[str, ...]
    by_site: Mapping[str, Tensor]
    """Empty unless the claim says otherwise."""


class Query(ABC):
    name: ClassVar[str]
    prepared: ClassVar[bool] = True
    """Whether `vectors` takes graphs that the network has prepared, or graphs as built."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _queries[cls.name] = cls

    def __init__(self, study: Study, network: Network) -> None:
        self.study, self.network = study, network

    @classmethod
    @abstractmethod
    def claim(cls, study: Study) -> Claim | None:
        """None if the study does not use this query."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of a patient's vector, and of the reply."""

    @property
    def arguments(self) -> dict[str, tuple[int, ...]]:
        """The shapes of what the coordinator sends beside the network's state."""
        return {}

    @abstractmethod
    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        """One vector for each patient, from that patient's graphs alone."""

    def answer(
        self,
        private_sum: Callable[[], Tensor],
        arguments: Mapping[str, Tensor],
        memory: dict[str, Tensor],
    ) -> Tensor:
        """The reply. It is made from noised sums, and has no way to the patients but through them.

        `memory` is what earlier releases of the study left at this site. Changes to it are kept
        only if the claim `remembers`.
        """
        return private_sum()


class Groundwork(Query):
    """Asked once before training, to set buffers that the task or the model relies on."""

    @abstractmethod
    def apply(self, total: Total) -> None: ...


_queries: dict[str, type[Query]] = {}


def queries() -> dict[str, type[Query]]:
    import_all("gnnmed.queries")
    return dict(sorted(_queries.items()))
