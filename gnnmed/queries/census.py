"""Is a study feasible? A noised table of its classes, its variables and what is missing.

A patient is in one cell of each of g groups, or spread over several if their cases differ. Scaled
by 1/√g, that vector has norm one at most.
"""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from gnnmed.chunks import Chunk
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Query, Total
from gnnmed.sections.variables import Variable
from gnnmed.splits import PARTS
from gnnmed.study import Study

_BANDS = 4


class Census(Query):
    name = "census"
    prepared = False

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        purpose = "Counts of patients by class, by each variable, and with values missing"
        return Claim(purpose, PARTS, alone=True) if study.census else None

    @property
    def _groups(self) -> list[tuple[str, list[str]]]:
        """The cells of each. The last is for missing values."""
        target = self.study.target
        groups = [(", ".join(target.columns) or "label", target.strata or ["known"])]
        groups += [(name, _cells(variable)) for name, variable in self.study.variables.items()]
        return [(name, [*cells, "missing"]) for name, cells in groups]

    @property
    def size(self) -> int:
        return sum(len(cells) for _, cells in self._groups)

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        graphs, groups = chunk.graphs, self._groups
        label = graphs.y.float() if self.study.target.strata else torch.zeros(chunk.cases)
        places = [label.where(graphs.labelled, math.nan)]
        for at, variable in enumerate(self.study.variables.values()):
            places.append(_place(variable, graphs.variables[:, at]))
        return [
            chunk.mean(one_hot(place.nan_to_num(len(cells) - 1).long(), len(cells)).float())
            / math.sqrt(len(groups))
            for place, (_, cells) in zip(places, groups, strict=True)
        ]

    def read(self, total: Total) -> dict[str, Any]:
        """Counts as they came, so that they are unbiased: a small one may be negative."""
        groups, scale = self._groups, math.sqrt(len(self._groups))
        cells = [(name, cell) for name, names in groups for cell in names]
        return {
            "sites": list(total.sites),
            "noise": total.noise * scale,
            "table": [
                {"column": name, "value": cell, "patients": count * scale}
                for (name, cell), count in zip(cells, total.values.tolist(), strict=True)
            ],
        }


def _cells(variable: Variable) -> list[str]:
    if not variable.range:
        return variable.categories or []
    edges = torch.linspace(*variable.range, _BANDS + 1).tolist()
    return [f"{low:.4g} to {high:.4g}" for low, high in pairwise(edges)]


def _place(variable: Variable, values: Tensor) -> Tensor:
    if not variable.range:
        return values
    low, high = variable.range
    return ((values - low) / (high - low) * _BANDS).floor().clamp(0, _BANDS - 1)
