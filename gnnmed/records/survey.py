"""Reading a cohort's rows into records, with a note of everything that is wrong with them."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gnnmed.errors import InputError, InputErrors, nearest
from gnnmed.readers.archives import archived_array, in_archive
from gnnmed.readers.cells import NOT_AVAILABLE, fold
from gnnmed.records.columns import Column, Translation
from gnnmed.records.entries import Entry, Finder, from_files, from_tables
from gnnmed.records.patterns import Pattern
from gnnmed.records.record import Record

if TYPE_CHECKING:
    from gnnmed.cohort import Cohort

EACH_ROW = "#"
"""As `patient`, in a table with no ids: every row is another person."""
_LACKING = 'Name the right one as columns.{0}, or add absent = ["{0}"] if it is not recorded.'


class Survey:
    """A fault in a row joins `problems`. One that spoils every row is raised."""

    def __init__(self, cohort: "Cohort", columns: Sequence[str], *, needs_files: bool) -> None:
        self.records: list[Record] = []
        self.problems: list[InputError] = []
        self.left_out = {"excluded": 0, "no file": 0}
        self._cohort, self._options, self._columns = cohort, cohort.options, columns
        if needs_files and not self._options.patterns:
            rule = 'This key is required. Add, say, files = "scans/{id}.txt".'
            raise InputError(rule, file=cohort.path, place="files")
        self._patterns = self._options.patterns if needs_files or not self._options.table else {}
        self._needs_files = needs_files
        self._find = Finder(self._patterns, cohort.folder)
        self._translations: dict[str, Translation] = {}
        self._in_paths = {name for p in self._patterns.values() for name in p.names}
        self._captured = {name for p in self._patterns.values() for name in p.captured}
        self._absent = set(self._options.absent)
        self._missing = {"", *map(fold, self._options.missing)}
        self._twins: Counter[bytes] = Counter()
        self._ids: dict[str, Entry] = {}
        for entry in self._entries():
            try:
                self._add(entry)
            except InputError as error:
                self._note(entry, error)
        self._check_ids()

    def sift(self, excuse: Callable[[Record], str | None]) -> None:
        """Leave out each record for which `excuse` gives a reason."""
        records, self.records = self.records, []
        for record in records:
            try:
                if why := excuse(record):
                    self.left_out[why] = self.left_out.get(why, 0) + 1
                else:
                    self.records.append(record)
            except InputError as error:
                self.problems.append(error)

    def _note(self, entry: Entry, error: InputError) -> None:
        self.problems.append(error if error.file else entry.error(error.rule, error.mend))

    def _translation(self, name: str) -> Translation:
        if name not in self._translations:
            plain = Column.model_validate({"from": name})
            alike = (each for key, each in self._options.columns.items() if fold(key) == fold(name))
            column = self._options.columns.get(name) or next(alike, plain)
            missing, folder = self._options.missing, self._cohort.folder
            self._translations[name] = Translation(name, column, missing, folder)
        return self._translations[name]

    def _value(self, name: str, entry: Entry) -> str | None:
        translation = self._translation(name)
        for source in translation.sources:
            if source in entry.doubts:
                raise entry.doubts[source]
        return translation(entry.cells)

    def _needs(self) -> Iterator[tuple[str, str]]:
        """Each key of the cohort file, with a name that it reads."""
        options = self._options
        yield from (("patient", options.patient),) if options.patient != EACH_ROW else ()
        yield from (("site", options.site),) if options.site else ()
        yield from (("files", name) for name in sorted(self._in_paths - self._captured))
        yield from (("only", name) for name in options.only)
        yield from ((f"columns.{c}", c) for c in self._columns if c not in options.absent)

    def _entries(self) -> list[Entry]:
        options, folder = self._options, self._cohort.folder
        joins = [("join", join.on) for join in options.join]
        wanted = {
            s for _, name in [*self._needs(), *joins] for s in self._translation(name).sources
        }
        names = [options.patient, *self._in_paths, *(join.on for join in options.join)]
        ids = {source for name in names for source in self._translation(name).sources}
        if options.table is None:
            tables = [from_files(self._patterns.values(), folder)]
        else:
            tables = from_tables(
                Pattern(options.table), folder, options, wanted, self.problems, ids
            )
        entries = [entry for table in tables for entry in table]
        firsts = [sum(map(len, tables[:at])) for at in range(len(tables))]
        for join in options.join:
            self._require([entries[at] for at in firsts], [("join", join.on)], set())
            entries = join.extend(entries, folder, wanted, ids, partial(self._value, join.on))
        self._require([entries[at] for at in firsts], list(self._needs()), self._captured)
        return entries

    def _require(self, samples: list[Entry], needs: list[tuple[str, str]], more: set[str]) -> None:
        faults = []
        for entry in samples:
            known = [*entry.cells, *more]
            holder = entry.table if entry.row else "The pattern of files"
            for key, name in needs:
                for source in self._translation(name).sources:
                    if source not in known:
                        rule = f'{holder} has no column "{source}". {nearest(source, known)}'
                        mend = _LACKING.format(name) if key.startswith("columns.") else ""
                        faults.append(
                            InputError(rule, file=self._cohort.path, place=key, mend=mend)
                        )
        # Rows can be read without some of the study's columns, and so show their other faults.
        lacking = {
            f.place.removeprefix("columns.") for f in faults if f.place.startswith("columns.")
        }
        self.problems += faults
        if any(not fault.place.startswith("columns.") for fault in faults):
            raise InputErrors(self.problems)
        self._absent |= lacking

    def _add(self, entry: Entry) -> None:
        cells = dict(entry.cells)
        for name in self._in_paths & self._options.columns.keys() - cells.keys() - self._captured:
            cells[name] = self._value(name, entry) or ""
        if entry.row and any(fold(cells.get(n, "?!")) in self._missing for n in self._in_paths):
            self.left_out["no file"] += 1
            if self._options.patient != EACH_ROW and not self._captured:
                self._ids.setdefault(self._value(self._options.patient, entry) or "", entry)
            return
        found = list(self._find(cells))
        arrays = sorted(path for _, files in found for path in files.values() if in_archive(path))
        for path in arrays:
            if not 0 < entry.row <= len(archived_array(path)):
                rule = f"{path} has no item for this row."
                raise InputError(rule, mend="It needs one for each row of the table.")
        own = {}
        if self._options.patient == EACH_ROW and EACH_ROW not in cells:
            own = {EACH_ROW: self._row_id(entry, arrays)}
        for more, files in found:
            self._add_record(replace(entry, cells=more | own), files if self._needs_files else {})

    def _add_record(self, entry: Entry, files: dict[str, Path]) -> None:
        options = self._options
        items = {n: (path.name, entry.row - 1) for n, path in files.items() if in_archive(path)}
        patient = self._required(options.patient, entry)
        self._ids.setdefault(patient, entry)
        kept = options.merge.get(patient, patient)
        if not {patient, kept}.isdisjoint(options.exclude) or any(
            fold(self._value(name, entry) or "") not in map(fold, values)
            for name, values in options.only.items()
        ):
            self.left_out["excluded"] += 1
            return
        if self._cohort.withdrawn and any(map(self._cohort.withdrawn, options.ids_of(kept))):
            self.left_out["withdrawn"] = self.left_out.get("withdrawn", 0) + 1
            return
        fields: dict[str, str | None] = dict.fromkeys(self._columns)
        joined: dict[str, tuple[Path, int]] = {}
        for column in (column for column in self._columns if column not in self._absent):
            if place := entry.joined.get(self._translation(column).sources[0]):
                joined[column] = place
            try:
                fields[column] = self._value(column, entry)
            except InputError as error:
                self._note(Entry(*place) if place else entry, error)
        site = self._required(options.site, entry) if options.site else self._cohort.path.stem
        paths = {name: path.parent if name in items else path for name, path in files.items()}
        reading = self._cohort.reading
        self.records.append(
            Record(kept, site, fields, paths, reading, entry.table, entry.row, items, joined=joined)
        )

    def _required(self, name: str, entry: Entry) -> str:
        text = self._value(name, entry)
        if text is None or (name == self._options.patient and text.casefold() in NOT_AVAILABLE):
            raise InputError(f'"{name}" is empty.', mend="Fill it in or remove the row.")
        return text

    def _row_id(self, entry: Entry, arrays: list[Path]) -> str:
        """The row's number, and a digest of what it holds, which alone decides its split.

        A number would not do: with one patient fewer, all who follow would change parts. For
        that reason the unnamed column in which pandas and R save row numbers is passed over.
        """
        named = [name for name in entry.cells if not name.startswith(("(first)", "Unnamed: "))]
        values = [fold(entry.cells[name]) for name in sorted(named, key=fold)]
        content = hashlib.sha256(repr(values).encode())
        for path in arrays:
            content.update(archived_array(path)[entry.row - 1].tobytes())
        self._twins[content.digest()] += 1
        content.update(str(self._twins[content.digest()]).encode())
        return f"{entry.tag or entry.table.name}:{entry.row}#{content.hexdigest()[:10]}"

    def _check_ids(self) -> None:
        options = self._options
        # A mistyped id would quietly keep a patient in the study.
        named = {"exclude": options.exclude, "merge": [*options.merge, *options.merge.values()]}
        for key, names in named.items():
            for name in names:
                if name not in self._ids:
                    rule = f'No patient has the id "{name}". {nearest(name, self._ids)}'
                    self.problems.append(InputError(rule, file=self._cohort.path, place=key))
        # One person under two spellings would count twice.
        spellings: dict[tuple[str, str], str] = {}
        for record in self.records:
            one = spellings.setdefault((record.site, fold(record.patient)), record.patient)
            if one != record.patient:
                rule = (
                    f'The ids "{one}" and "{record.patient}" differ only in how they are written.'
                )
                mend = f'If they are one person, add merge = {{ "{record.patient}" = "{one}" }}.'
                self.problems.append(record.error(rule, f"{mend} If not, give one another id."))
            if re.fullmatch(r"[0-9]\.[0-9]+E\+[0-9]+", record.patient):
                rule = f'The id "{record.patient}" has been rounded by a spreadsheet.'
                self.problems.append(record.error(rule, "Export the column again, as text."))
