"""The cohort file: how a site's own files map to a study's names. It never leaves the site."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from string import Formatter
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from gnnmed.errors import InputError, InputErrors, nearest
from gnnmed.options import Options, read_toml, refuse_unknown_keys, validate
from gnnmed.partition import Partition
from gnnmed.readers.tables import Row, Table, read_table
from gnnmed.record import Record
from gnnmed.study import Study


class Column(Options):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    source: str | None = Field(None, alias="from")
    values: dict[str, str] | None = None


class CohortFile(Options):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    table: str
    patient: str
    site: str | None = None
    partition: Partition | None = None
    files: str | dict[str, str] = {}
    missing: list[str] = []
    exclude: list[str] = []
    merge: dict[str, str] = {}
    """Second ids of one person, each with the id to keep."""
    skip_broken: bool = False
    columns: dict[str, Column] = {}

    @property
    def patterns(self) -> dict[str, str]:
        return {"main": self.files} if isinstance(self.files, str) else self.files

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        for pattern in self.patterns.values():
            try:
                _placeholders(pattern)
            except ValueError as error:
                raise ValueError(f'"{pattern}" is not a file pattern: {error}.') from None
        if chained := set(self.merge) & set(self.merge.values()):
            raise ValueError(f'merge both keeps and replaces "{min(chained)}". Keep one id.')
        return self


def _placeholders(pattern: str) -> list[str]:
    return [name for _, name, _, _ in Formatter().parse(pattern) if name is not None]


@dataclass(frozen=True)
class Cohort:
    path: Path
    folder: Path
    options: CohortFile
    reading: Options

    def records(self, study: Study) -> tuple[list[Record], dict[str, int]]:
        """The rows to use, and how many were left out for each reason."""
        table = read_table(self.folder / self.options.table)
        self._check(table, study)
        records, problems = [], []
        left_out = {"excluded": 0, "no file": 0}
        for row in table.rows:
            patient = self._cell(row, self.options.patient)
            if {patient, self.options.merge.get(patient or "")} & set(self.options.exclude):
                left_out["excluded"] += 1
            elif any(self._cell(row, name) is None for name in self._file_columns()):
                left_out["no file"] += 1
            else:
                try:
                    records.append(self._record(table, row, study))
                except InputError as error:
                    problems.append(error)
        if problems:
            raise InputErrors(problems)
        return records, left_out

    def _file_columns(self) -> Iterator[str]:
        for pattern in self.options.patterns.values():
            yield from _placeholders(pattern)

    def _source(self, column: str) -> str:
        return self.options.columns.get(column, Column()).source or column

    def _cell(self, row: Row, column: str) -> str | None:
        text = row.cells[column]
        return None if not text or text in self.options.missing else text

    def _check(self, table: Table, study: Study) -> None:
        options = self.options
        wanted = [("patient", options.patient), *(("files", n) for n in self._file_columns())]
        wanted += [("site", options.site)] if options.site else []
        wanted += [(f"columns.{column}", self._source(column)) for column in study.columns]
        faults = [
            (key, f'{table.path} has no column "{name}". {nearest(name, table.columns)}')
            for key, name in wanted
            if name not in table.columns
        ]
        if study.graph.needs_files and not options.patterns:
            faults.append(("files", 'This key is required. Add, say, files = "scans/{id}.txt".'))
        if not faults:
            # A mistyped id would quietly keep a patient in the study.
            ids = {row.cells[options.patient] for row in table.rows}
            named = {"exclude": options.exclude, "merge": [*options.merge, *options.merge.values()]}
            faults = [
                (key, f'No patient has the id "{name}". {nearest(name, ids)}')
                for key, names in named.items()
                for name in names
                if name not in ids
            ]
        if faults:
            raise InputErrors([InputError(rule, file=self.path, place=key) for key, rule in faults])

    def _record(self, table: Table, row: Row, study: Study) -> Record:
        def required(column: str) -> str:
            text = self._cell(row, column)
            if text is None:
                raise table.error(row, f'"{column}" is empty.', "Fill it in or remove the row.")
            return text

        def field(column: str) -> str | None:
            text = self._cell(row, self._source(column))
            values = self.options.columns.get(column, Column()).values
            if text is None or values is None:
                return text
            if text not in values:
                mend = f'Add it to columns.{column}.values or to "missing" in {self.path}.'
                raise table.error(row, f'"{text}" in "{self._source(column)}" is not mapped.', mend)
            return values[text]

        def path(pattern: str) -> Path:
            pieces = Formatter().parse(pattern)
            return self.folder / "".join(t + (row.cells[n] if n else "") for t, n, _, _ in pieces)

        patient = required(self.options.patient)
        return Record(
            patient=self.options.merge.get(patient, patient),
            site=required(self.options.site) if self.options.site else self.path.stem,
            fields={column: field(column) for column in study.columns},
            files={name: path(pattern) for name, pattern in self.options.patterns.items()},
            reading=self.reading,
            table=table.path,
            row=row.number,
        )


def load_cohort(path: Path, study: Study, *, data: Path | None = None) -> Cohort:
    """Read a cohort file. Its paths are relative to `data` if that is given, or else to itself."""
    content = read_toml(path)
    own = study.graph.Reading.known_keys()
    try:
        refuse_unknown_keys(content, CohortFile.known_keys() + own)
    except ValueError as error:
        raise InputError(str(error), file=path) from None
    reading = {key: content.pop(key) for key in own if key in content}
    return Cohort(
        path,
        data or path.parent,
        validate(CohortFile, content, file=path),
        validate(study.graph.Reading, reading, file=path),
    )
