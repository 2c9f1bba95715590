"""Annotations of a recording, and how a site's words for them map to a study's labels."""

import math
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, Field

from gnnmed.errors import InputError
from gnnmed.extras import require
from gnnmed.options import Options
from gnnmed.readers.arrays import read_lines
from gnnmed.readers.damage import damage_reported
from gnnmed.readers.tables import read_table
from gnnmed.records.notes import note

_TEXT_COLUMNS = ("trial_type", "eventtype", "label", "description", "stage", "value")
_DAY = 24 * 3600


class Event(NamedTuple):
    onset: float
    """Seconds from the start of the recording."""
    seconds: float
    text: str

    @property
    def bad(self) -> bool:
        """Whether it marks a stretch not to use, by MNE's convention."""
        return self.text.casefold().startswith("bad")


class EventReading(Options):
    """Texts are matched without regard to case, and may have the wildcards * and ?."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    events: dict[str, str] = {}
    """The study's label for each of the site's annotations."""
    ignore_events: list[str] = []
    end_events: list[str] = []
    """Annotations that end the one before, such as "seizure end"."""
    event_seconds: float | None = Field(None, gt=0)
    """How long an annotation lasts if it does not say."""

    def labelled(self, events: list[Event], file: Path) -> list[Event]:
        """The events with the study's labels. One that the cohort does not name is an error."""
        found: list[Event] = []
        unknown = set()
        for event in sorted(events):
            exact = [key for key in self.events if key.casefold() == event.text.casefold().strip()]
            labels = {self.events[key] for key in exact or _matching(event.text, self.events)}
            if not exact and _matching(event.text, self.end_events):
                if not found or found[-1].seconds:
                    rule = f'"{event.text}" at {event.onset:g} s ends nothing.'
                    raise InputError(rule, file=file, mend="Add the annotation of its start.")
                found[-1] = found[-1]._replace(seconds=event.onset - found[-1].onset)
            elif len(labels) > 1:
                rule = f'The annotation "{event.text}" matches several labels: {sorted(labels)}.'
                raise InputError(rule, file=file, mend="Narrow the patterns under events.")
            elif labels:
                found.append(event._replace(text=labels.pop()))
            elif not event.bad and not _matching(event.text, self.ignore_events):
                unknown.add(event.text)
        if unknown:
            listed = ", ".join(f'"{text}"' for text in sorted(unknown)[:20])
            mend = "In the cohort file, map each under events or list it in ignore_events."
            raise InputError(f"These annotations are not mapped: {listed}.", file=file, mend=mend)
        return [event._replace(seconds=event.seconds or self.event_seconds or 0) for event in found]


def _matching(text: str, patterns: list[str] | dict[str, str]) -> list[str]:
    return [each for each in patterns if fnmatchcase(text.casefold().strip(), each.casefold())]


def event_files(path: Path) -> list[Path]:
    """A binary WFDB file of annotations may take its sampling rate from the record's header."""
    return [path, *(header for header in [path.with_suffix(".hea")] if header.is_file())]


def read_events(path: Path, recording: Path) -> list[Event]:
    """From a table, an EDF+ hypnogram, a WFDB annotation file or the listing that rdann prints."""
    if path.suffix.lower() in (".tsv", ".csv", ".xlsx"):
        return _from_table(path)
    with path.open("rb") as stream:
        head = stream.read(200)
    if b"Sample #" in head:
        rows = [(number, line.split(None, 6)) for number, line in read_lines(path)[1:]]
        for number, cells in rows:
            if len(cells) < 6:
                raise InputError("The line is cut short.", file=path, place=f"line {number}")
        return [
            Event(clock_seconds(c[0], path, n), 0, (c[6:] or c[2:])[0].strip()) for n, c in rows
        ]
    library = require("edfio" if path.suffix.lower() == ".edf" else "wfdb", "signals")
    mend = "Copy it again, or save a .tsv with the columns onset, duration and label."
    with damage_reported(path, "The annotations cannot be read", mend):
        if path.suffix.lower() == ".edf":
            events, lag = edf_events(library.read_edf(path)), _lag(path, recording)
            return [event._replace(onset=event.onset + lag) for event in events]
        if not path.read_bytes().endswith(b"\0\0"):
            raise ValueError("it does not end as a WFDB annotation file does")
        marks = library.read_annotations(path.absolute())
        each = zip(marks.sample / marks.fs, marks.aux_note, marks.symbol, strict=True)
        return [Event(onset, 0, text.strip("\0") or symbol) for onset, text, symbol in each]


def edf_events(edf: Any) -> list[Event]:
    return [Event(mark.onset, mark.duration or 0, mark.text) for mark in edf.annotations]


def _lag(hypnogram: Path, recording: Path) -> int:
    """Seconds from a recording's start to its hypnogram's, from which the annotations count."""
    own, other = _time_of_day(hypnogram), _time_of_day(recording)
    if not own or not other or own == other:
        return 0
    lag = (own - other + _DAY // 4) % _DAY - _DAY // 4
    note(f"Its header starts {lag:+} s from the recording's, so it is moved.", file=hypnogram)
    return lag


def _time_of_day(path: Path) -> int:
    """An EDF header's, in seconds. Zero is what writers put where they have none."""
    if path.suffix.lower() not in (".edf", ".bdf", ".rec"):
        return 0
    with path.open("rb") as stream:
        found = re.fullmatch(rb"(\d\d)\D(\d\d)\D(\d\d)", stream.read(184)[176:])
    return 3600 * int(found[1]) + 60 * int(found[2]) + int(found[3]) if found else 0


def clock_seconds(text: str, file: Path, line: int) -> float:
    """From 75.5, 1:15.5 or 0:01:15.5."""
    try:
        parts = [float(part) for part in text.split(":")]
        if len(parts) > 3 or not all(map(math.isfinite, parts)):
            raise ValueError
    except ValueError:
        rule = f'"{text[:40]}" is not a time in seconds.'
        raise InputError(rule, file=file, place=f"line {line}") from None
    return sum(part * 60**power for power, part in enumerate(reversed(parts)))


def _from_table(path: Path) -> list[Event]:
    lines = [] if path.suffix.lower() == ".xlsx" else read_lines(path)
    if len(lines) == 1 and "onset" in lines[0][1].casefold():
        return []
    table = read_table(path)
    columns = {name.casefold(): name for name in table.columns}
    text = next((columns[name] for name in _TEXT_COLUMNS if name in columns), None)
    if text is None or "onset" not in columns:
        rule = f"A table of events needs the column onset, and one of {', '.join(_TEXT_COLUMNS)}."
        raise InputError(rule, file=path, mend="Mend the header.")
    events = []
    for row in table.rows:
        seconds = row.cells.get(columns.get("duration", ""), "")
        seconds = "0" if seconds.casefold() in ("", "n/a") else seconds
        times = (clock_seconds(t, path, row.number) for t in (row.cells[columns["onset"]], seconds))
        events.append(Event(next(times), next(times), row.cells[text]))
    return events
