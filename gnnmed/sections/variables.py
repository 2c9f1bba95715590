"""Columns of a table whose range or categories a study declares, so that none is read from data."""

import math
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from gnnmed.options import Options
from gnnmed.readers.cells import fold
from gnnmed.records.record import Record


class Variable(Options):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    range: tuple[float, float] | None = None
    categories: list[str] | None = Field(None, min_length=2, max_length=1000)

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if (self.range is None) == (self.categories is None):
            raise ValueError("Give either range = [lowest, highest] or categories = [...].")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("A range runs from the lowest value to the highest.")
        if self.categories and len({fold(c) for c in self.categories}) < len(self.categories):
            raise ValueError("Two categories have the same name.")
        return self

    def read(self, record: Record, column: str) -> float:
        """The number in a record, or the position of its category. NaN if it is missing."""
        if self.categories:
            position = record.category(column, self.categories)
            return math.nan if position is None else position
        assert self.range
        return record.number(column, *self.range)
