"""The `[include]` table: which records a study takes. A missing value meets no criterion."""

from typing import Self

from pydantic import ConfigDict, Field, model_validator

from gnnmed.options import Options
from gnnmed.readers.cells import fold
from gnnmed.records.record import Record


class Criterion(Options):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    least: float | None = None
    most: float | None = None
    among: list[str] | None = Field(None, min_length=1, max_length=1000)

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if (self.least is None and self.most is None) == (self.among is None):
            raise ValueError("Give either least and/or most, or among = [...].")
        if self.least is not None and self.most is not None and self.least > self.most:
            raise ValueError("least is more than most, so nobody could be included.")
        return self

    def admits(self, record: Record, column: str) -> bool:
        if self.among:
            text = record.fields[column]
            return text is not None and fold(text) in map(fold, self.among)
        value = record.number(column)
        return (self.least is None or value >= self.least) and (
            self.most is None or value <= self.most
        )

    def __str__(self) -> str:
        ends = {"at least": self.least, "at most": self.most}
        words = [f"{word} {end:g}" for word, end in ends.items() if end is not None]
        return " or ".join(self.among) if self.among else " and ".join(words)
