"""What every graph builder provides."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor
from torch.nn import functional

from gnnmed.frames.base import Frame
from gnnmed.options import Options
from gnnmed.pyg import Data
from gnnmed.records.record import Record
from gnnmed.registry import Kind, Registry
from gnnmed.sections.variables import Variable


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
    feature_names: tuple[str, ...] = ()
    indicators: tuple[int, ...] = ()
    """The features that say yes or no. Standardising does not stretch them."""
    symmetric: bool = False
    """Whether `x` is a symmetric matrix over the nodes."""
    tiled: bool = False
    """Whether cases are labelled windows in the order of time. Each then has `seconds`, the time
    that it stands for, and `follows`, whether it comes straight after the one before."""
    views: Mapping[str, "Layout"] = field(default_factory=dict)
    """The graphs that lie side by side in this one, in the order of their nodes."""
    frame: type[Frame] = Frame
    """What kind of `frame` leads from each sparse graph back to its files."""
    grid: int | None = None
    """The number of axes, if the nodes are cells of a grid. A case has its shape as `grid`."""
    sphere: int | None = None
    """How often an icosahedron was subdivided, if the nodes are its vertices."""
    patch: tuple[int, int, int] | None = None
    """(channels, height, width), if each node's features are the pixels of a patch."""
    finer: int | None = None
    """The regions of a finer connectome, if cases carry one as their label."""
    per_node: bool = False
    """Whether the target wants outputs for each node. A study sets this and what follows."""
    variables: Mapping[str, Variable] = field(default_factory=dict)
    """What each case carries as `variables`."""
    labels: tuple[str, ...] = ()
    """The target's labels, if a case may have several."""
    private: bool = True

    @property
    def dense(self) -> bool:
        return self.nodes is not None

    @property
    def tabular(self) -> bool:
        """Whether a case is one row of named features, which explanations then rank."""
        return self.nodes == 1 and bool(self.feature_names)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `x`, without the axes that it lacks or that vary."""
        return tuple(size for size in (self.nodes, self.steps, self.features) if size is not None)

    @property
    def cells(self) -> Tensor:
        """One for each value of `x` that is neither padding nor the mirror of another."""
        if self.views:
            padded = [(v.cells, (0, self.features - v.features)) for v in self.views.values()]
            return torch.cat([functional.pad(*view) for view in padded])
        return torch.ones(self.shape).triu() if self.symmetric else torch.ones(self.shape)

    def split(self, graphs: Data) -> dict[str, Data]:
        """Each view's `x` and `adj`, from a batch of dense graphs."""
        views, start = {}, 0
        for name, view in self.views.items():
            nodes = slice(start, start := start + view.shape[0])
            adj = graphs.adj[:, nodes, nodes] if view.adj is None else view.adj[None].to(graphs.x)
            views[name] = Data(x=graphs.x[:, nodes, : view.features], adj=adj)
        return views


class Builder(Kind):
    """The `[graph]` table of a study. It sees one record and the study's public values only."""

    Reading: ClassVar[type[Options]] = Options
    """Keys of the cohort file that say how this builder's files are laid out at a site."""
    needs_files: ClassVar[bool] = True
    default_model: ClassVar[str | None] = None
    """The kind of model for a study that names none."""

    scaling: Literal["centre", "standardise", "none"] = "centre"
    """What is done to the features with private statistics of all sites."""

    def given(self, variables: Mapping[str, Variable]) -> Self:
        """The builder with whatever defaults follow from the study's variables."""
        return self

    @property
    def columns(self) -> list[str]:
        """The table's columns that `build` reads, by the study's names."""
        return []

    @property
    def supplies(self) -> list[str]:
        """The columns that `build` finds in the files, such as each epoch's sleep stage."""
        return []

    @cached_property
    def layout(self) -> Layout:
        return self.describe()

    @abstractmethod
    def describe(self) -> Layout: ...

    @abstractmethod
    def build(self, record: Record) -> list[Data]:
        """A record's cases, with float32 features of order one.

        A case that has its own label carries it as `y`, or as text in `fields`, a dict of the
        columns that the builder `supplies`; the rest get the record's. A fault in the record's
        files is an `InputError`, and a lesser finding is a `note`.
        """

    def sources(self, record: Record) -> list[Path]:
        """Every file that `build` reads. The cache knows a record by these and by `columns`."""
        return list(record.files.values())


def fingerprints(cases: list[Data]) -> list[str]:
    """Digests of a record's scans: those that its first case lists as `scans`, or else one.

    They are of values rather than files, so that a copy saved another way is still known.
    """
    if "scans" in cases[0]:
        return list(cases[0].scans)
    digest = hashlib.sha256()
    for case in cases:
        digest.update(case.x.contiguous().numpy())
    return [digest.hexdigest()]


builders: Registry[Builder] = Registry("gnnmed.graphs", base=Builder)
