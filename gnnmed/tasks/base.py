"""What every kind of target provides."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor
from torch_geometric.data import Data

from gnnmed.record import Record
from gnnmed.registry import Kind, Registry

if TYPE_CHECKING:
    from pandas import DataFrame


class Task(Kind):
    """The `[target]` table of a study. Methods that take outputs treat each case by itself."""

    headline: ClassVar[str]
    """The metric that summaries lead with."""

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The table's columns that `encode` reads, by the study's names."""

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @abstractmethod
    def encode(self, record: Record) -> Tensor | None:
        """A record's label, or None if it has none. A bad label is an `InputError`."""

    @abstractmethod
    def blank(self) -> Tensor:
        """A value that fills the place of a missing label, and is never scored."""

    @abstractmethod
    def loss(self, outputs: Tensor, graphs: Data) -> Tensor:
        """[cases]"""

    @abstractmethod
    def nonconformity(self, outputs: Tensor, graphs: Data) -> Tensor:
        """[cases], from 0 to 1: how badly the outputs fit the true label."""

    @property
    @abstractmethod
    def tally_size(self) -> int: ...

    @abstractmethod
    def tally(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> Tensor:
        """[cases, tally_size], rows of norm one at most: what a case adds to the evaluation."""

    @abstractmethod
    def read(self, tally: Tensor) -> dict[str, float | None]:
        """Metrics from a noised sum of tallies. One that cannot be formed is None."""

    @abstractmethod
    def report(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> dict[str, Any]:
        """The columns of `predictions.csv`, with a value for each case."""

    @abstractmethod
    def metrics(self, predictions: "DataFrame") -> dict[str, float | None]:
        """Exact metrics from the labelled rows that `report` gave."""


tasks: Registry[Task] = Registry("gnnmed.tasks", default="classes")
