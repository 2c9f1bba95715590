"""Several views of one patient, such as two atlases, or function with structure.

The views lie side by side in one graph: their nodes follow one another, their features are padded
with zeros to the widest, and no edge joins two views. Any model can take that graph; one that
treats the views apart gets them back from `Layout.split`.
"""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    StringConstraints,
    create_model,
    field_validator,
    model_validator,
)
from torch.nn import functional

from gnnmed.graphs.base import Builder, Layout, builders, fingerprints
from gnnmed.options import Options
from gnnmed.pyg import Data
from gnnmed.records.record import Record

_MOST_NODES = 4096
_Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]
_View = Annotated[SerializeAsAny[Builder], BeforeValidator(builders.parse)]


@builders.register
class Views(Builder):
    kind: str = "views"
    views: dict[_Name, _View] = Field(min_length=2, max_length=16)

    @field_validator("views")
    @classmethod
    def _in_a_fixed_order(cls, views: dict[str, Builder]) -> dict[str, Builder]:
        return dict(sorted(views.items()))

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        for name, view in self.views.items():
            if not view.layout.dense or view.layout.steps or view.layout.views or view.supplies:
                raise ValueError(f'View "{name}" must be one static graph of a fixed size.')
            if view.scaling not in (self.scaling, type(view).model_fields["scaling"].default):
                raise ValueError(f'Views are scaled together. Move "scaling" out of "{name}".')
        if (nodes := sum(view.layout.shape[0] for view in self.views.values())) > _MOST_NODES:
            raise ValueError(
                f"The views have {nodes:,} nodes, and the limit is {_MOST_NODES:,}. Use fewer."
            )
        return self

    @cached_property
    def Reading(self) -> type[Options]:  # type: ignore[override]
        """`[views.NAME]` in a cohort file holds the keys of that view's builder."""
        each: dict[str, Any] = {
            f"view_{name}": (view.Reading, Field({}, alias=name, validate_default=True))
            for name, view in self.views.items()
        }
        tables = create_model("Tables", __base__=Options, **each)
        views = (tables, Field({}, validate_default=True))
        return create_model("ViewsReading", __base__=Options, views=views)

    @property
    def needs_files(self) -> bool:  # type: ignore[override]
        return any(view.needs_files for view in self.views.values())

    @property
    def columns(self) -> list[str]:
        return [column for view in self.views.values() for column in view.columns]

    def describe(self) -> Layout:
        layouts = {name: view.layout for name, view in self.views.items()}
        edges = [layout.adj for layout in layouts.values() if layout.adj is not None]
        places = [layout.positions for layout in layouts.values() if layout.positions is not None]
        return Layout(
            sum(layout.shape[0] for layout in layouts.values()),
            max(layout.features for layout in layouts.values()),
            adj=torch.block_diag(*edges) if len(edges) == len(layouts) else None,
            positions=torch.cat(places) if len(places) == len(layouts) else None,
            names=tuple(
                f"{name}: {node}"
                for name, layout in layouts.items()
                for node in layout.names or range(1, layout.shape[0] + 1)
            ),
            views=layouts,
        )

    def sources(self, record: Record) -> list[Path]:
        return [
            path
            for name, view in self.views.items()
            for path in view.sources(self._part(record, name))
        ]

    def _part(self, record: Record, name: str) -> Record:
        """The record as one view sees it: `NAME` is its main file, and `NAME.KEY` its `KEY`."""
        files = {
            key.partition(".")[2] or "main": path
            for key, path in record.files.items()
            if key.partition(".")[0] == name
        }
        if self.views[name].needs_files and not files:
            mend = f'In the cohort file, write files = {{ {name} = "…", … }}.'
            raise record.error(f'View "{name}" has no file.', mend)
        return replace(record, files=files, reading=getattr(record.reading.views, f"view_{name}"))

    def build(self, record: Record) -> list[Data]:
        built = [(view, view.build(self._part(record, name))) for name, view in self.views.items()]
        counts = [len(cases) for _, cases in built]
        if len(set(counts) - {1}) > 1:
            mend = "Each view must give one case, or as many as the others."
            raise record.error(f"The views give {counts} cases.", mend)
        joined = []
        for at in range(max(counts)):
            parts = [(view.layout, cases[at % len(cases)]) for view, cases in built]
            rows = [functional.pad(g.x, (0, self.layout.features - k.features)) for k, g in parts]
            case = Data(x=torch.cat(rows))
            if self.layout.adj is None:
                case.adj = torch.block_diag(*(g.adj if k.adj is None else k.adj for k, g in parts))
            joined.append(case)
        joined[0].scans = [
            scan for view, cases in built if view.needs_files for scan in fingerprints(cases)
        ]
        return joined
