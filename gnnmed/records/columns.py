"""The `[columns]` of a cohort file: how a site's cells become the study's values."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from gnnmed.errors import InputError, nearest
from gnnmed.options import Options
from gnnmed.readers.cells import NOT_AVAILABLE, NUMBER, fold
from gnnmed.readers.tables import Saved, read_table
from gnnmed.records.patterns import Pattern


class Lookup(Saved):
    """A code book: the codes in its first column, or in `key`, and their meanings in `column`."""

    table: str
    column: str
    key: str | None = None

    def read(self, folder: Path) -> dict[str, str]:
        wanted = [self.column, *filter(None, [self.key])]
        table = read_table(folder / self.table, self, wanted)
        for name in wanted:
            if name not in table.columns:
                rule = f'It has no column "{name}". {nearest(name, table.columns)}'
                raise InputError(rule, file=table.path)
        if self.key is None and table.columns[0] == self.column:
            rule = f'Its first column is "{self.column}", which holds the meanings.'
            raise InputError(rule, file=table.path, mend="Name its column of codes as key.")
        meanings: dict[str, str] = {}
        for row in table.rows:
            code, meaning = row.cells[self.key or table.columns[0]], row.cells[self.column]
            if meanings.setdefault(code, meaning) != meaning:
                raise table.error(row, f'"{code}" has a second meaning.', "Keep one.")
        return meanings


class Column(Options):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    source: str | None = Field(None, alias="from")
    """A column, or text with columns in braces."""
    missing: list[str] = []
    cut: str | None = None
    """A regular expression. The value is what it matches, or its group; several are joined by |."""
    values: dict[str, str] | None = None
    lookup: Lookup | None = None
    otherwise: str | None = None
    """For what `values` and `lookup` give no meaning."""
    times: float | None = None
    """A factor from the site's unit to the study's."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        Pattern(self.source or "")
        try:
            groups = re.compile(self.cut or "").groups
        except re.error as error:
            raise ValueError(f"cut is not a regular expression: {error}.") from None
        if groups > 1:
            raise ValueError("cut may have one group at most. Write the others as (?:…).")
        if self.otherwise is not None and self.values is None and self.lookup is None:
            raise ValueError("otherwise goes with values or lookup. Add one.")
        return self

    def sources(self, name: str) -> list[str]:
        return Pattern(self.source or "").names or [self.source or name]


class Translation:
    """One column's rules, ready to apply to many rows."""

    def __init__(self, name: str, column: Column, missing: Sequence[str], folder: Path) -> None:
        self.name, self.column, self.sources = name, column, column.sources(name)
        self._missing = {"", *map(fold, [*missing, *column.missing])}
        self._exact = {
            **(column.lookup.read(folder) if column.lookup else {}),
            **(column.values or {}),
        }
        self._folded: dict[str, str | None] = {}
        for code, meaning in self._exact.items():
            if self._folded.setdefault(fold(code), meaning) != meaning:
                self._folded[fold(code)] = None
        self._known: dict[tuple[str, ...], str | None] = {}

    def __call__(self, cells: Mapping[str, str]) -> str | None:
        """The value, or None if it is missing. An `InputError` from here has no place yet."""
        texts = tuple(cells[source] for source in self.sources)
        if texts not in self._known:
            missing = any(fold(text) in self._missing for text in texts)
            self._known[texts] = None if missing else self._translate(cells)
        return self._known[texts]

    def _translate(self, cells: Mapping[str, str]) -> str | None:
        template = Pattern(self.column.source or "")
        text = template.fill(cells) if template.names else cells[self.sources[0]]
        parts = re.findall(self.column.cut, text) if self.column.cut else [text]
        if not parts:
            mend = f'Mend the cell or columns.{self.name}.cut, or list it as "missing".'
            raise InputError(f'"{text}" has no part that "{self.column.cut}" matches.', mend=mend)
        meanings = (self._scaled(self._meaning(part)) for part in parts)
        return "|".join(dict.fromkeys(filter(None, meanings))) or None

    def _meaning(self, code: str) -> str:
        if self.column.values is None and self.column.lookup is None:
            return code
        meaning = self._exact.get(code, self._folded.get(fold(code)))
        if meaning is None and fold(code) in NOT_AVAILABLE:
            return ""
        if meaning is None and self.column.otherwise is None:
            mend = f'Add it to columns.{self.name}.values or to "missing" in the cohort file.'
            raise InputError(f'"{code}" in "{self.sources[0]}" is not mapped.', mend=mend)
        return meaning or self.column.otherwise or ""

    def _scaled(self, text: str) -> str:
        if self.column.times is None or not NUMBER.fullmatch(text):
            return text
        return f"{float(text) * self.column.times:.12g}"
