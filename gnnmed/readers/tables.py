"""Tables of text cells, from delimited text, a workbook or an array, as people save them."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from pydantic import ConfigDict, Field

from gnnmed.errors import InputError, InputErrors
from gnnmed.options import Options
from gnnmed.readers.archives import archived_array, in_archive
from gnnmed.readers.cells import Mark, decimal_marks, fold, plain_number, reads_two_ways, tidy
from gnnmed.readers.workbooks import unpacked_size, workbook_lines

MOST_BYTES = 512 << 20
MOST_ROWS = 2_000_000
MOST_COLUMNS = 20_000
_LOOK_AHEAD = 50
"""Rows in which the separator and the header are looked for."""
_FOOTERS = {"total", "totals", "grand total", "sum", "mean", "average"}

Line = tuple[int, list[str]]


class Saved(Options):
    """What a table cannot say about itself."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    header: list[str] | None = Field(None, min_length=1)
    """The names of the columns, if no row gives them."""
    sheet: str | None = None
    decimal: Mark | None = None
    encoding: str = "utf-8-sig"


@dataclass(frozen=True)
class Row:
    number: int
    cells: dict[str, str]
    doubts: dict[str, InputError] = field(default_factory=dict)
    """By column, numbers that can be read in two ways."""


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    rows: list[Row]

    def error(self, row: Row, rule: str, mend: str = "") -> InputError:
        return InputError(rule, file=self.path, place=f"row {row.number}", mend=mend)


def read_table(
    path: Path,
    saved: Saved | None = None,
    wanted: Collection[str] = (),
    problems: list[InputError] | None = None,
    *,
    ids: Collection[str] = (),
) -> Table:
    """Cells stay text, but numbers get a decimal point and lose the marks between thousands.

    Names that are `wanted` help to find the header below a title, and a column that differs from
    one only in case or spacing takes its spelling. Given a list of `problems`, a row of the wrong
    length is noted there and left out. Columns of `ids` are never taken for numbers.
    """
    saved = saved or Saved()
    try:
        unread, separator = _lines(path, saved, wanted)
        lines = _filled(unread, path)
        first = list(islice(lines, _LOOK_AHEAD))
        start = 0 if saved.header or not first else _header_position(first, wanted) + 1
        if len(first) <= start:
            raise InputError("The table has no rows.", file=path, mend="Export it again.")
        columns = _respelled(saved.header or first[start - 1][1], wanted, path)
        rows, ragged = _rows(chain(first[start:], lines), columns, path)
    except OSError as error:
        mend = "Check the path, or name its folder with --data."
        raise InputError(f"{error.strerror}.", file=path, mend=mend) from None
    if ragged and problems is None:
        raise InputErrors(ragged)
    if problems is not None:
        problems += ragged
    table = Table(path, [name for name in columns if name], rows)
    if len(rows) > 1 and fold(lead := next(filter(None, rows[-1].cells.values()), "")) in _FOOTERS:
        raise table.error(rows[-1], f'"{lead}" looks like a summary.', "Remove the row.")
    numeric = replace(table, columns=[name for name in table.columns if name not in ids])
    _settle_numbers(numeric, saved.decimal, usual="," if separator == ";" else ".")
    return table


def _lines(path: Path, saved: Saved, wanted: Collection[str]) -> tuple[Iterator[Line], str]:
    """The numbered rows, and what separates their cells."""
    if in_archive(path):
        if not saved.header:
            mend = 'Name them in the cohort file: say, header = ["label"].'
            raise InputError("The columns of an array have no names.", file=path, mend=mend)
        return (
            (n, [str(v) for v in row.flat]) for n, row in enumerate(archived_array(path), 1)
        ), ""
    workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    if (size := unpacked_size(path) if workbook else path.stat().st_size) > MOST_BYTES:
        rule = f"The table takes {size >> 20:,} MiB; the limit is {MOST_BYTES >> 20} MiB."
        raise InputError(rule, file=path, mend="Export only the columns that the study needs.")
    if workbook:
        return workbook_lines(path, saved.sheet, wanted), ""
    if path.suffix.lower() in (".xls", ".ods", ".numbers", ".sav", ".dta", ".npz"):
        mend = "Save it as .csv or .xlsx. An array of an .npz is named as in data.npz/labels."
        raise InputError(f"A table cannot be a {path.suffix} file.", file=path, mend=mend)
    text = _text(path, saved.encoding)
    separator = max("\t;|,", key=lambda separator: _regularity(text[: 1 << 20], separator))
    return _text_lines(text, separator, path), separator


def _text(path: Path, encoding: str) -> str:
    try:
        return path.read_text(encoding=encoding)
    except (UnicodeError, LookupError):
        rule = f"This is not {encoding.removesuffix('-sig').upper()} text."
        mend = 'Save it as "CSV UTF-8", or name its encoding: say, encoding = "cp1252".'
        raise InputError(rule, file=path, mend=mend) from None


def _text_lines(text: str, separator: str, path: Path) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if reader.line_num > number and any(_holds_rows(c, separator, cells) for c in cells):
                raise csv.Error("a quotation mark is not closed")
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        rule, mend = f"The row cannot be read: {error}.", "Check its quotation marks."
        raise InputError(rule, file=path, place=f"row {number}", mend=mend) from None


def _holds_rows(cell: str, separator: str, cells: list[str]) -> bool:
    """Whether a cell of several lines has swallowed the rows below it."""
    whole = max(1, len(cells) - 1)
    return any(line.count(separator) == whole for line in cell.split("\n")[1:])


def _regularity(text: str, separator: str) -> int:
    """How many of the first rows `separator` cuts into the same number of cells."""
    try:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        widths = Counter(len(cells) for cells in islice(filter(any, reader), _LOOK_AHEAD))
    except csv.Error:
        return 0
    if widths[1] > widths.total() * 0.9:
        return int(separator == ",")
    return max((count for width, count in widths.items() if width > 1), default=0)


def _filled(lines: Iterable[Line], path: Path) -> Iterator[Line]:
    for number, cells in lines:
        if number > MOST_ROWS or len(cells) > MOST_COLUMNS:
            rule = f"A table may have {MOST_ROWS:,} rows and {MOST_COLUMNS:,} columns at most."
            raise InputError(rule, file=path, place=f"row {number}", mend="Export a part of it.")
        if any(cells := [tidy(cell) for cell in cells]):
            yield number, cells


def _header_position(lines: list[Line], wanted: Collection[str]) -> int:
    """The first row with the most wanted names, or else the first that is over half full."""
    names = {fold(name) for name in wanted}
    filled = [[cell for cell in cells if cell] for _, cells in lines]
    widest = max(map(len, filled))
    return max(
        range(len(lines)),
        key=lambda at: (len(names & set(map(fold, filled[at]))), 2 * len(filled[at]) > widest),
    )


def _respelled(header: list[str], wanted: Collection[str], path: Path) -> list[str]:
    spelling = {fold(name): name for name in wanted if name not in header}
    columns = [spelling.get(fold(name), name) if name else "" for name in header]
    if not columns[0] and len(columns) > 1:
        columns[0] = "(first)"  # As R and pandas save the names of rows.
    counts = Counter(filter(None, columns))
    if twice := [name for name, n in counts.items() if n > 1 and (name in wanted or not wanted)]:
        raise InputError(f'Two columns are called "{twice[0]}".', file=path, mend="Rename one.")
    return columns


def _rows(
    lines: Iterable[Line], columns: list[str], path: Path
) -> tuple[list[Row], list[InputError]]:
    named = max((at + 1 for at, name in enumerate(columns) if name), default=0)
    rows, problems = [], []
    for number, cells in lines:
        if len(cells) < named or any(cells[len(columns) :]):
            rule = f"The row has {len(cells)} cells, but the header has {named}."
            mend = "Give it a cell for each column, and quote any that holds a separator."
            problems.append(InputError(rule, file=path, place=f"row {number}", mend=mend))
            if len(problems) == 1000:
                break
        elif cells[:named] != columns[:named]:
            rows.append(Row(number, {k: v for k, v in zip(columns, cells, strict=False) if k}))
    return rows, problems


def _settle_numbers(table: Table, decimal: Mark | None, *, usual: Mark) -> None:
    """A column's own cells decide its decimal mark, or else the table's. None is guessed."""
    values = {name: {row.cells[name] for row in table.rows} for name in table.columns}
    marks = {name: decimal_marks(values[name]) for name in table.columns}
    overall = set().union(*marks.values())
    for name in table.columns:
        known = {decimal} if decimal else marks[name] or overall or {usual}
        plain, doubtful = {}, set()
        for text in values[name]:
            if not reads_two_ways(text):
                plain[text] = plain_number(text, min(decimal_marks([text]) or known))
            elif decimal or known == set(text) & {".", ","}:
                plain[text] = plain_number(text, min(known))
            else:
                doubtful.add(text)
        changed = {text: number for text, number in plain.items() if text != number}
        for row in table.rows if changed or doubtful else []:
            text = row.cells[name]
            row.cells[name] = changed.get(text, text)
            if text in doubtful:
                one, other = plain_number(text, "."), plain_number(text, ",")
                rule = f'"{text}" in "{name}" may mean {one} or {other}.'
                mend = 'Set decimal = "." or decimal = "," in the cohort file.'
                row.doubts[name] = table.error(row, rule, mend)
