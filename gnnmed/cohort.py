"""The cohort file: how a site's own files map to a study's names. It never leaves the site."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self, final

from pydantic import field_validator, model_validator

from gnnmed.errors import InputError, InputErrors
from gnnmed.graphs.base import builders
from gnnmed.options import Options, read_settings, refuse_unknown_keys, validate
from gnnmed.readers.tables import Saved
from gnnmed.records.columns import Column
from gnnmed.records.entries import Join
from gnnmed.records.partition import Partition
from gnnmed.records.patterns import Pattern
from gnnmed.records.record import Record
from gnnmed.records.survey import Survey
from gnnmed.study import Study

Withdrawn = Callable[[str], bool]
"""Whether the patient with an id has withdrawn consent."""


class CohortFile(Saved):
    table: str | None = None
    """Without one, the rows are the files that `files` matches."""
    join: list[Join] = []
    patient: str
    site: str | None = None
    partition: Partition | None = None
    files: str | dict[str, str] = {}
    missing: list[str] = []
    absent: list[str] = []
    """Columns of the study that this site does not record."""
    only: dict[str, list[str]] = {}
    """Rows are used only if these columns have one of these values."""
    exclude: list[str] = []
    merge: dict[str, str] = {}
    """Second ids of one person, each with the id to keep."""
    skip_broken: bool = False
    columns: dict[str, Column] = {}

    @property
    def patterns(self) -> dict[str, Pattern]:
        texts = {"main": self.files} if isinstance(self.files, str) else self.files
        return {name: Pattern(text) for name, text in texts.items()}

    @cached_property
    def _aliases(self) -> dict[str, list[str]]:
        aliases: dict[str, list[str]] = {}
        for alias, kept in self.merge.items():
            aliases.setdefault(kept, []).append(alias)
        return aliases

    def ids_of(self, patient: str) -> list[str]:
        """An id that is kept, with those that are merged into it."""
        return [patient, *self._aliases.get(patient, [])]

    @field_validator("columns", mode="before")
    @classmethod
    def _text_is_a_source(cls, columns: Any) -> Any:
        if not isinstance(columns, dict):
            return columns
        return {name: {"from": c} if isinstance(c, str) else c for name, c in columns.items()}

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not self.patterns and self.table is None:
            raise ValueError('Add table = "patients.csv", or files = "{label}/{id}.edf", or both.')
        for text in (self.table, self.patient, self.site):
            Pattern(text or "")
        if chained := set(self.merge) & set(self.merge.values()):
            raise ValueError(f'merge both keeps and replaces "{min(chained)}". Keep one id.')
        return self


@dataclass(frozen=True)
class Cohort:
    path: Path
    folder: Path
    options: CohortFile
    reading: Options
    withdrawn: Withdrawn | None = field(default=None, kw_only=True)

    def survey(self, study: Study) -> Survey:
        """Every reader of a cohort comes through here, so a subclass overrides this alone."""
        survey = Survey(self, study.columns, needs_files=study.graph.needs_files)
        rules = study.include.items()
        survey.sift(lambda r: None if all(c.admits(r, n) for n, c in rules) else "not included")
        return survey

    @final
    def records(self, study: Study) -> tuple[list[Record], dict[str, int]]:
        """The rows to use, and how many were left out for each reason."""
        survey = self.survey(study)
        if survey.problems:
            raise InputErrors(survey.problems)
        return survey.records, survey.left_out


def load_cohort(
    path: Path, study: Study | None, *, data: Path | None = None, withdrawn: Withdrawn | None = None
) -> Cohort:
    """Read a cohort file. Its paths are relative to `data` if that is given, or else to itself.

    With no study, the keys that any builder reads are let through unchecked.
    """
    content = read_settings(path, "cohort")
    kinds = [study.graph] if study else builders.kinds().values()
    readings = [kind.Reading for kind in kinds if isinstance(kind.Reading, type)]
    own = sorted({key for reading in readings for key in reading.known_keys()})
    try:
        refuse_unknown_keys(content, CohortFile.known_keys() + own)
    except ValueError as error:
        raise InputError(str(error), file=path) from None
    reading = {key: content.pop(key) for key in own if key in content}
    return Cohort(
        path,
        data or path.parent,
        validate(CohortFile, content, file=path),
        validate(study.graph.Reading, reading, file=path) if study else Options(),
        withdrawn=withdrawn,
    )
