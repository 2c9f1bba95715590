"""One row of a cohort's table, in the study's terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnnmed.errors import InputError


@dataclass(frozen=True)
class Record:
    patient: str
    site: str
    fields: Mapping[str, str | None]
    """The study's columns. A missing value is None."""
    files: Mapping[str, Path]
    """By the names in the cohort file. A single pattern is called `main`."""
    reading: Any
    """The builder's own keys of the cohort file, as its `Reading` class."""
    table: Path
    row: int

    @property
    def file(self) -> Path:
        if len(self.files) != 1:
            raise self.error(f"The study reads one file a record, not {len(self.files)}.")
        return next(iter(self.files.values()))

    def error(self, rule: str, mend: str = "") -> InputError:
        return InputError(rule, file=self.table, place=f"row {self.row}", mend=mend)
