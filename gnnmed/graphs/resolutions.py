"""A connectome on a coarse atlas, whose label is the same scan's connectome on a fine one."""

from dataclasses import replace
from pathlib import Path
from typing import Self

import torch
from pydantic import model_validator

from gnnmed.graphs.base import Layout, builders
from gnnmed.graphs.views import Views
from gnnmed.pyg import Data
from gnnmed.records.record import Record


@builders.register
class Resolutions(Views):
    """A record with no `fine` file has no label, and is one to predict for."""

    kind: str = "resolutions"

    @model_validator(mode="after")
    def _are_coarse_and_fine(self) -> Self:
        if set(self.views) != {"coarse", "fine"} or not all(
            view.layout.symmetric for view in self.views.values()
        ):
            raise ValueError(
                "Give two connectomes, as [graph.views.coarse] and [graph.views.fine]."
            )
        return self

    def describe(self) -> Layout:
        return replace(self.views["coarse"].layout, finer=self.views["fine"].layout.nodes)

    def _named(self, record: Record) -> list[str]:
        known = any(key.partition(".")[0] == "fine" for key in record.files)
        return ["coarse", "fine"] if known else ["coarse"]

    def sources(self, record: Record) -> list[Path]:
        return [
            path
            for name in self._named(record)
            for path in self.views[name].sources(self._part(record, name))
        ]

    def build(self, record: Record) -> list[Data]:
        coarse, *fine = (self.views[n].build(self._part(record, n)) for n in self._named(record))
        for labels in fine:
            if len(labels) != len(coarse):
                raise record.error(f"There are {len(coarse)} coarse cases and {len(labels)} fine.")
            for case, label in zip(coarse, labels, strict=True):
                case.y = label.x[torch.ones_like(label.x).triu(1).bool()]
        return coarse
