"""Where a cohort's rows come from: its tables, the tables joined to them, and its files' paths."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from gnnmed.errors import InputError, InputErrors, nearest
from gnnmed.readers.cells import fold
from gnnmed.readers.tables import Row, Saved, read_table
from gnnmed.records.patterns import Pattern


@dataclass(frozen=True)
class Entry:
    """A row in the site's own terms. One that comes from a file's path has the number 0."""

    table: Path
    row: int = 0
    cells: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, InputError] = field(default_factory=dict)
    tag: str = ""
    """What tells its table from the cohort's other tables."""
    joined: dict[str, tuple[Path, int]] = field(default_factory=dict)
    """The table and row of each cell that a join gave it."""

    def error(self, rule: str, mend: str = "") -> InputError:
        place = f"row {self.row}" if self.row else ""
        return InputError(rule, file=self.table, place=place, mend=mend)


def _found(pattern: Pattern, folder: Path) -> list[tuple[str, dict[str, str]]]:
    if not pattern.is_open({}):
        return [(pattern.fill({}), {})]
    found = list(pattern.matches(pattern.candidates(folder), {}))
    if not found:
        mend = "Check the pattern, or name its folder with --data."
        raise InputError(f'No file matches "{pattern.text}".', file=folder, mend=mend)
    return found


def from_tables(
    pattern: Pattern,
    folder: Path,
    saved: Saved,
    wanted: Collection[str],
    problems: list[InputError],
    ids: Collection[str],
) -> list[list[Entry]]:
    """The rows of each table that matches, with the names captured from its path as more cells."""
    tables = []
    for name, captured in _found(pattern, folder):
        table = read_table(folder / name, saved, wanted, problems, ids=ids)
        if not table.rows:
            raise InputErrors(problems or [InputError("The table has no rows.", file=table.path)])
        tag = "-".join(captured.values()) or (name if pattern.is_open({}) else "row")
        tables.append(
            [Entry(table.path, r.number, r.cells | captured, r.doubts, tag) for r in table.rows]
        )
    return tables


def from_files(patterns: Collection[Pattern], folder: Path) -> list[Entry]:
    """A row for each file of the first pattern among those with the most names."""
    pattern = max(patterns, key=lambda pattern: len(pattern.names))
    rows = {tuple(cells.items()): name for name, cells in _found(pattern, folder)}
    return [Entry(folder / name, cells=dict(cells)) for cells, name in rows.items()]


class Join(Saved):
    """A second table, with one row for each value of `on`. There the column may be called `key`."""

    table: str
    on: str
    key: str | None = None

    def extend(
        self,
        entries: list[Entry],
        folder: Path,
        wanted: Collection[str],
        ids: Collection[str],
        value: Callable[[Entry], str | None],
    ) -> list[Entry]:
        """Entries with the columns that they lack, which are empty where no row matches."""
        key = self.key or self.on
        table = read_table(folder / self.table, self, [key, *wanted], ids=[key, *ids])
        if key not in table.columns:
            rule = f'It has no column "{key}". {nearest(key, table.columns)}'
            raise InputError(rule, file=table.path, mend="Name its column of ids as key.")
        rows: dict[str, Row] = {}
        problems = []
        for row in table.rows:
            if row.cells[key] and rows.setdefault(fold(row.cells[key]), row).cells != row.cells:
                first = rows[fold(row.cells[key])].number
                rule = f'"{row.cells[key]}" is also in row {first}, with other values.'
                problems.append(table.error(row, rule, "A joined table needs one row for each."))
        matched = [rows.get(fold(value(entry) or "")) for entry in entries]
        if not any(matched):
            mend = f'Check that "{key}" here and "{self.on}" there hold the same ids.'
            problems.append(InputError("No row matches the cohort.", file=table.path, mend=mend))
        if problems:
            raise InputErrors(problems)
        empty = Row(0, dict.fromkeys(table.columns, ""))
        pairs = zip(entries, matched, strict=True)
        return [_joined(entry, row or empty, table.path) for entry, row in pairs]


def _joined(entry: Entry, row: Row, table: Path) -> Entry:
    doubts = {name: doubt for name, doubt in row.doubts.items() if name not in entry.cells}
    places = {name: (table, row.number) for name in row.cells if name not in entry.cells}
    joined = entry.joined | (places if row.number else {})
    return replace(
        entry, cells=row.cells | entry.cells, doubts=doubts | entry.doubts, joined=joined
    )


class Finder:
    """Finds a row's files. A pattern that matches several gives a record for each."""

    def __init__(self, patterns: Mapping[str, Pattern], folder: Path) -> None:
        self._patterns = sorted(patterns.items(), key=lambda item: -len(item[1].captured))
        self._folder = folder
        self._candidates: dict[str, list[str]] = {}

    def __call__(
        self, cells: dict[str, str], start: int = 0
    ) -> Iterator[tuple[dict[str, str], dict[str, Path]]]:
        """The cells, with the names captured on the way, and the files."""
        if start == len(self._patterns):
            yield cells, {}
            return
        name, pattern = self._patterns[start]
        found: list[tuple[str, dict[str, str]]] = []
        if pattern.is_open(cells):
            if name not in self._candidates:
                self._candidates[name] = pattern.candidates(self._folder)
            found = list(pattern.matches(self._candidates[name], cells))
        if start and len({tuple(captured.items()) for _, captured in found}) < len(found):
            rule = f'"{pattern.fill(cells)}" matches {len(found)} files, so they cannot be paired.'
            raise InputError(rule, mend="Put a {name:…} in place of the * in each pattern.")
        # A path that matches nothing is kept, so that it is reported as any missing file is.
        nothing = {name: "" for name in pattern.names if name not in cells}
        for path, captured in found or [(pattern.fill(cells), nothing)]:
            for more, files in self(cells | captured, start + 1):
                yield more, {name: self._folder / path, **files}
