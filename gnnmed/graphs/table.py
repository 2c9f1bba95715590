"""A row of a clinical table: one node, which population models link to those of other patients."""

import math
from collections.abc import Mapping
from typing import Literal, Self

import torch
from pydantic import field_validator

from gnnmed.errors import nearest
from gnnmed.graphs.base import Builder, Layout, builders
from gnnmed.pyg import Data
from gnnmed.records.record import Record
from gnnmed.sections.variables import Variable

_REACH = 3.0
"""The ends of a declared range are taken to lie this many standard deviations from its middle."""


@builders.register
class ClinicalTable(Builder):
    needs_files = False

    kind: str = "table"
    scaling: Literal["centre", "standardise", "none"] = "standardise"
    features: dict[str, Variable] = {}
    """By default, the study's variables."""
    leave_out: list[str] = []
    """Variables that serve as subgroups or links only."""
    flag_missing: bool = True
    """Give each number a second feature, which says that it is missing."""

    @field_validator("features")
    @classmethod
    def _in_a_fixed_order(cls, features: dict[str, Variable]) -> dict[str, Variable]:
        return dict(sorted(features.items()))

    def given(self, variables: Mapping[str, Variable]) -> Self:
        for name in self.leave_out:
            if name not in variables:
                raise ValueError(f'leave_out: "{name}" is no variable. {nearest(name, variables)}')
        kept = {name: each for name, each in variables.items() if name not in self.leave_out}
        return self.model_copy(update={"features": self.features or kept})

    @property
    def columns(self) -> list[str]:
        return list(self.features)

    def describe(self) -> Layout:
        if not self.features:
            raise ValueError(
                "A table needs columns to learn from. Declare each under [variables]: say, "
                'age = { range = [18, 100] } or sex = { categories = ["female", "male"] }.'
            )
        names = [n for name, each in self.features.items() for n in self._names(name, each)]
        indicators = tuple(at for at, name in enumerate(names) if name not in self.features)
        return Layout(
            1, len(names), adj=torch.zeros(1, 1), feature_names=tuple(names), indicators=indicators
        )

    def _names(self, name: str, variable: Variable) -> list[str]:
        if categories := variable.categories:
            return [f"{name}: {level}" for level in categories[len(categories) == 2 :]]
        return [name, f"{name}: missing"][: 1 + self.flag_missing]

    def _encode(self, variable: Variable, value: float) -> list[float]:
        """A missing value lies in the middle of a range, or in no category."""
        missing = math.isnan(value)
        if variable.range:
            low, high = variable.range
            scaled = 0.0 if missing else _REACH * (2 * value - low - high) / (high - low)
            return [scaled, 2.0 * missing][: 1 + self.flag_missing]
        count = len(variable.categories or [])
        if count == 2:
            return [0.0 if missing else 2 * value - 1]
        return [math.sqrt(2) * (value == level) for level in range(count)]

    def build(self, record: Record) -> list[Data]:
        values = [self._encode(each, each.read(record, n)) for n, each in self.features.items()]
        return [Data(x=torch.tensor([[number for part in values for number in part]]))]
