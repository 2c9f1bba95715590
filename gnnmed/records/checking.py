"""Reading all of a cohort at the site, to list what is wrong with it. Nothing is sent."""

import gzip
import zlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from gnnmed.building import Built, build_patients
from gnnmed.cohort import Cohort, Withdrawn, load_cohort
from gnnmed.errors import InputError, InputErrors
from gnnmed.records.record import Record
from gnnmed.records.survey import Survey
from gnnmed.storage.files import file_digest
from gnnmed.study import Study
from gnnmed.terminal.progress import progress


@dataclass
class Checked:
    path: Path
    study: Study | None
    records: list[Record] = field(default_factory=list)
    built: Built = field(default_factory=Built)

    @property
    def patients(self) -> int:
        return len({(record.site, record.patient) for record in self.records})

    @property
    def problems(self) -> list[InputError]:
        return _flat(self.built.problems)

    @property
    def notes(self) -> list[InputError]:
        return _flat(self.built.skipped + self.built.notes)


def _flat(errors: list[InputError]) -> list[InputError]:
    each = (_flat(e.problems) if isinstance(e, InputErrors) else [e] for e in errors)
    return list({str(error): error for group in each for error in group}.values())


def check_cohort(
    path: Path,
    study: Study | None,
    store: Path,
    data: Path | None,
    withdrawn: Withdrawn | None = None,
) -> Checked:
    """With a study, every graph is built into `store`. Without, the files are only opened."""
    found = Checked(path, study)
    try:
        cohort = load_cohort(path, study, data=data, withdrawn=withdrawn)
        if study:
            found.records = cohort.survey(study).records
            found.built = build_patients(study, [cohort], store, thorough=True)
        else:
            _check_alone(cohort, found)
    except InputError as error:
        found.built.problems.append(error)
    if not found.problems and not (found.built.patients if study else found.records):
        mend = "Check exclude, only and missing, and the study's [include]."
        found.built.problems.append(InputError("No patient is left.", file=path, mend=mend))
    found.built.notes += _empty_columns(found)
    return found


def _check_alone(cohort: Cohort, found: Checked) -> None:
    options = cohort.options
    survey = Survey(cohort, list(options.columns), needs_files=bool(options.patterns))
    found.records = survey.records
    found.built = Built(left_out=+Counter(survey.left_out), problems=survey.problems)
    faults = found.built.skipped if options.skip_broken else found.built.problems
    owners: dict[tuple[str, ...], Record] = {}
    for record in progress(survey.records, "Opening files"):
        try:
            files = [file for name, file in record.files.items() if name not in record.items]
            digests = tuple(_digest(file, record) for file in files)
        except InputError as error:
            faults.append(error)
            continue
        first = owners.setdefault(digests, record)
        if digests and first.patient != record.patient:
            rule = f'Patient "{record.patient}" has the same files as "{first.patient}".'
            mend = "Add one of them to exclude, or merge them if they are one person."
            found.built.problems.append(record.error(rule, mend))


def _digest(file: Path, record: Record) -> str:
    """Of a file that is whole, as far as can be told without knowing what it should hold."""
    mend = f"It is named by {record.origin}."
    if file.is_dir() or (not file.exists() and file.with_name(f"{file.name}.hea").exists()):
        return str(file)  # A folder or a WFDB record, which only a builder can read.
    try:
        if not file.stat().st_size:
            raise InputError("The file is empty.", file=file, mend=mend)
        if file.suffix == ".gz":
            with gzip.open(file) as stream:
                while stream.read(1 << 20):
                    pass
        return file_digest(file)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError("The file is cut short or damaged.", file=file, mend=mend) from None
    except OSError as error:
        raise InputError(f"{error.strerror}.", file=file, mend=mend) from None


def _empty_columns(found: Checked) -> list[InputError]:
    columns = found.records[0].fields if found.records else {}
    return [
        InputError(f"No record has a value for {name}.", file=found.path, place=f"columns.{name}")
        for name in columns
        if all(record.fields[name] is None for record in found.records)
    ]
