"""One row of a cohort, in the study's terms."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gnnmed.errors import InputError, nearest
from gnnmed.readers.archives import archived_array
from gnnmed.readers.cells import NOT_AVAILABLE, NUMBER, fold

_YES_NO = dict.fromkeys(("1", "true", "yes", "y"), True) | dict.fromkeys(
    ("0", "false", "no", "n"), False
)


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
    """0 in a cohort with no table, where `table` is the file that the record was found by."""
    items: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    """For each of `files` that is an .npz of many records: the array, and the position in it."""
    scanner: Callable[[NDArray[Any]], NDArray[Any]] | None = None
    """In a simulation, what the site's scanner does to the record's images."""
    joined: Mapping[str, tuple[Path, int]] = field(default_factory=dict)
    """The table and row of each of `fields` that comes from a joined table."""

    @property
    def file(self) -> Path:
        if len(self.files) != 1:
            raise self.error(f"The study reads one file a record, not {len(self.files)}.")
        return next(iter(self.files.values()))

    @property
    def origin(self) -> str:
        return f"row {self.row} of {self.table}" if self.row else str(self.table)

    @property
    def name(self) -> str:
        """What tells it from the patient's other records: its first file, or else its row."""
        if self.items or not self.files:
            return self.origin
        return str(next(iter(self.files.values())))

    def error(self, rule: str, mend: str = "") -> InputError:
        place = f"row {self.row}" if self.row else ""
        return InputError(rule, file=self.table, place=place, mend=mend)

    def _fault(self, column: str, rule: str) -> InputError:
        table, row = self.joined.get(column, (self.table, self.row))
        mend = f'Mend it, or in the cohort file map it in columns.{column} or list it as "missing".'
        return replace(self, table=table, row=row).error(rule, mend)

    def item(self, name: str) -> NDArray[Any]:
        """This record's part of an .npz, for a name in `items`."""
        array, position = self.items[name]
        return archived_array(self.files[name] / array)[position].copy()

    def number(self, column: str, low: float = -1e30, high: float = 1e30) -> float:
        """NaN if it is missing."""
        text = self.fields[column]
        if text is None or text.casefold() in NOT_AVAILABLE:
            return math.nan
        if not NUMBER.fullmatch(text):
            raise self._fault(column, f'{column} is "{text}", which is not a number.')
        if not low <= float(text) <= high:
            raise self._fault(column, f"{column} is {text}, outside {low:g} to {high:g}.")
        return float(text)

    def category(self, column: str, names: Sequence[str], word: str = "category") -> int | None:
        """The position in `names`, or None if it is missing. 1 and 0 may stand for yes and no."""
        text = self.fields[column]
        if text is None:
            return None
        if text in names:
            return names.index(text)
        folded = [fold(name) for name in names]
        if fold(text) in folded:
            return folded.index(fold(text))
        answers = [_YES_NO.get(name) for name in folded]
        if answers in ([False, True], [True, False]) and fold(text) in _YES_NO:
            return answers.index(_YES_NO[fold(text)])
        if text.casefold() in NOT_AVAILABLE:
            return None
        rule = f'"{text}" is not a {word} of {column}. {nearest(text, names)}'
        raise self._fault(column, rule)
