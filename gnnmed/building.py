"""From a cohort's files to its patients' graphs."""

import secrets
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from gnnmed.cache import Cache, Cases, build_cases
from gnnmed.cohort import Cohort
from gnnmed.errors import InputError, InputErrors
from gnnmed.extras import MissingExtra
from gnnmed.patients import Patient, save_graphs
from gnnmed.pyg import Data
from gnnmed.records.labelling import person_tag, with_one_label
from gnnmed.records.record import Record
from gnnmed.study import Study
from gnnmed.terminal.progress import progress

MOST_PATIENTS = 500_000


@dataclass
class Built:
    patients: list[Patient] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """Rows, by reason."""
    skipped: list[InputError] = field(default_factory=list)
    """What was wrong with each broken record that the user chose to skip."""
    notes: list[InputError] = field(default_factory=list)
    """Lesser findings about records that are used all the same."""
    problems: list[InputError] = field(default_factory=list)
    cached: int = 0
    """Records that came from the cache."""


@dataclass
class _Outcome:
    patient: Patient | None = None
    scans: dict[str, Record] = field(default_factory=dict)
    broken: list[InputError] = field(default_factory=list)
    notes: list[InputError] = field(default_factory=list)
    cached: int = 0


def build_patients(
    study: Study,
    cohorts: Sequence[Cohort],
    store: Path,
    *,
    skip_broken: bool = False,
    cache: Cache | None = None,
    thorough: bool = False,
    distinct: bool = True,
) -> Built:
    """Build every patient's graphs into `store`, or report all that is wrong with the files.

    A `thorough` build carries on past every fault, and lists them as `problems` instead.
    Patients who are not to be in a study need not be `distinct`: they may share a scan.
    """
    built = Built()
    people: dict[tuple[str, str], list[Record]] = defaultdict(list)
    lenient = set()
    unread = dict.fromkeys(study.graph.supplies)
    for cohort in cohorts:
        survey = cohort.survey(study)
        built.problems += survey.problems
        built.left_out += Counter(survey.left_out)
        for record in survey.records:
            people[record.site, record.patient].append(_with(record, unread))
            if skip_broken or cohort.options.skip_broken:
                lenient.add((record.site, record.patient))
    if len(people) > MOST_PATIENTS:
        raise InputError(f"There are {len(people):,} patients; the limit is {MOST_PATIENTS:,}.")
    people = {person: _sound(study, each, built.problems) for person, each in people.items()}
    if built.problems and not thorough:
        raise InputErrors(built.problems)

    store.mkdir(mode=0o700, parents=True, exist_ok=True)
    source = cache.source(study.graph) if cache else partial(build_cases, study.graph)
    several = any(len(records) > 1 for records in people.values())
    work = _in_parallel(partial(_build_one, study, source, store, several), list(people.values()))
    outcomes = list(progress(work, "Building graphs", len(people)))
    broken: list[InputError] = []
    for person, outcome in zip(people, outcomes, strict=True):
        (built.skipped if person in lenient else broken).extend(outcome.broken)
        built.patients += [outcome.patient] if outcome.patient else []
        built.notes += outcome.notes
        built.cached += outcome.cached
    built.left_out += Counter(broken=len(built.skipped))
    built.problems += broken + (_duplicates(outcomes) if distinct else [])
    if thorough:
        return built
    if built.problems:
        mend = "To leave broken files out, pass --skip-broken or set skip_broken = true."
        raise InputErrors(built.problems, mend=mend if broken else "")
    if not built.patients:
        raise InputErrors([InputError("No patient is left.", file=cohorts[0].path), *built.skipped])
    return built


def _with(record: Record, fields: Mapping[str, str | None]) -> Record:
    return replace(record, fields={**record.fields, **fields}) if fields else record


def _sound(study: Study, records: list[Record], problems: list[InputError]) -> list[Record]:
    """One patient's records, with every faulty value reported and then taken to be missing."""
    if study.target.per == "patient":
        try:
            records = with_one_label(study.target.columns, records)
        except InputError as error:
            problems.append(error)
    checks: list[tuple[list[str], Callable[[Record], object]]] = [
        (study.target.columns, study.target.encode),
        *(([name], partial(each.read, column=name)) for name, each in study.variables.items()),
    ]
    sound = []
    for record in records:
        for columns, check in checks:
            try:
                check(record)
            except InputError as error:
                problems.append(error.with_traceback(None))
                record = _with(record, dict.fromkeys(columns))
        sound.append(record)
    return sound


def _variables(study: Study, record: Record) -> torch.Tensor:
    values = [variable.read(record, name) for name, variable in study.variables.items()]
    return torch.tensor(values if study.graph.layout.dense else [values], dtype=torch.float32)


def _in_parallel(
    build: Callable[[list[Record]], _Outcome], people: list[list[Record]]
) -> Iterator[_Outcome]:
    """A patient to each of torch's threads. Graphs go to disk at once, so memory stays level."""
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    waiting: deque[Future[_Outcome]] = deque()
    try:
        with threadpool_limits(1):
            for records in people:
                waiting.append(pool.submit(build, records))
                if len(waiting) > 16 * threads:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _build_one(
    study: Study,
    source: Callable[[Record], Cases],
    store: Path,
    several: bool,
    records: list[Record],
) -> _Outcome:
    outcome, graphs, seen, names = _Outcome(), [], set(), []
    for record in records:
        try:
            cases = source(record)
            labelled = _labelled(study, record, cases)
        except MissingExtra:
            raise
        except InputError as error:
            outcome.broken.append(error.with_traceback(None))  # Its frames hold whole scans.
            error.__context__ = None
            continue
        except OSError as error:
            file = error.filename or next(iter(record.files.values()))
            rule = f"{error.strerror or 'The file is missing'}."
            mend = f"It is named by {record.origin}."
            outcome.broken.append(InputError(rule, file=file, mend=mend))
            continue
        scans = tuple(cases.scans if record.files else [record.origin])
        if scans in seen:
            outcome.notes.append(record.error("This repeats a scan of the patient, so is unused."))
            continue
        seen.add(scans)
        outcome.scans = dict.fromkeys(scans, record) | outcome.scans
        outcome.notes += cases.notes
        outcome.cached += cases.cached
        graphs += labelled
        names += [record.name] * len(labelled)
    if study.target.per == "patient":
        for graph in graphs:
            graph.person = person_tag(records[0])
    if graphs:
        site, patient = records[0].site, records[0].patient
        name = secrets.token_hex(16)
        path = store / f"{name}.safetensors"
        save_graphs(path, graphs, dense=study.graph.layout.dense)
        told = study.target.per != "patient" and (several or "start" in graphs[0])
        outcome.patient = Patient(patient, site, path, path.stat().st_size, tuple(names) * told)
    return outcome


def _labelled(study: Study, record: Record, cases: Cases) -> list[Data]:
    for case, fields in zip(cases.graphs, cases.fields, strict=True):
        own = _with(record, fields)
        label = study.target.encode(own)
        case.variables = _variables(study, own)
        case.labelled = torch.tensor(study.target.label(case, own) or label is not None)
        if case.y is None:
            y = study.target.blank() if label is None else label
            case.y = y if study.graph.layout.dense else y[None]
    return cases.graphs


def _duplicates(outcomes: list[_Outcome]) -> list[InputError]:
    seen: dict[str, Record] = {}
    problems = []
    for outcome in outcomes:
        for scan, record in outcome.scans.items():
            if record.files and (first := seen.setdefault(scan, record)) is not record:
                one, other = first.patient, record.patient
                rule = (
                    f'Patient "{other}" has the same scan as patient "{one}" ({first.origin}), '
                    "which would double what the study can reveal about that person."
                )
                mend = (
                    f'In the cohort file, add exclude = ["{other}"] or, if they are one person, '
                    f'merge = {{ "{other}" = "{one}" }}.'
                )
                problems.append(record.error(rule, mend))
    return problems
