"""What every graph builder provides."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal

from torch import Tensor
from torch_geometric.data import Data

from gnnmed.frames.base import Frame
from gnnmed.options import Options
from gnnmed.record import Record
from gnnmed.registry import Kind, Registry


@dataclass(frozen=True)
class Layout:
    """What is public about a study's graphs. It follows from the study, never from the data.

    Dense graphs have `nodes` nodes each: `x` is [nodes, features], or [nodes, steps, features]
    over time, and `adj` is [nodes, nodes] unless all patients share the one given here.
    Sparse graphs (`nodes` is None) have `x` and `edge_index`, as PyG lays them out.
    """

    nodes: int | None
    features: int
    steps: int | None = None
    adj: Tensor | None = None
    positions: Tensor | None = None
    """[nodes, 3], in millimetres."""
    names: tuple[str, ...] = ()
    symmetric: bool = False
    """Whether `x` is a symmetric matrix over the nodes."""
    frame: type[Frame] = Frame
    """What kind of `frame` leads from each sparse graph back to its files."""
    grid: int | None = None
    """The number of axes, if the nodes are cells of a grid. A case has its shape as `grid`."""
    sphere: int | None = None
    """How often an icosahedron was subdivided, if the nodes are its vertices."""
    patch: tuple[int, int, int] | None = None
    """(channels, height, width), if each node's features are the pixels of a patch."""
    per_node: bool = False
    """Whether the target wants outputs for each node. A study sets this, not a builder."""

    @property
    def dense(self) -> bool:
        return self.nodes is not None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `x`, without the axes that it lacks or that vary."""
        return tuple(size for size in (self.nodes, self.steps, self.features) if size is not None)


class Builder(Kind):
    """The `[graph]` table of a study. It sees one record and the study's public values only."""

    Reading: ClassVar[type[Options]] = Options
    """Keys of the cohort file that say how this builder's files are laid out at a site."""
    needs_files: ClassVar[bool] = True
    default_model: ClassVar[str | None] = None
    """The kind of model for a study that names none."""

    scaling: Literal["centre", "standardise", "none"] = "centre"
    """What is done to the features with private statistics of all sites."""

    @property
    def columns(self) -> list[str]:
        """The table's columns that `build` reads, by the study's names."""
        return []

    @cached_property
    def layout(self) -> Layout:
        return self.describe()

    @abstractmethod
    def describe(self) -> Layout: ...

    @abstractmethod
    def build(self, record: Record) -> list[Data]:
        """A record's cases, with float32 features of order one.

        A case that has its own label carries it as `y`; the rest get the record's. A fault in the
        record's files is an `InputError`.
        """

    def sources(self, record: Record) -> list[Path]:
        """Every file that `build` reads."""
        return list(record.files.values())


builders: Registry[Builder] = Registry("gnnmed.graphs", base=Builder)
