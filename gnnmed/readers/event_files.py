"""Annotations from tables, EDF+ and WFDB."""

import math
import re
from pathlib import Path
from typing import Any

from gnnmed.errors import InputError
from gnnmed.extras import require
from gnnmed.readers.damage import damage_reported
from gnnmed.readers.events import Event
from gnnmed.readers.lines import read_lines
from gnnmed.readers.tables import read_table
from gnnmed.records.notes import note

_TEXT_COLUMNS = ("trial_type", "eventtype", "label", "description", "stage", "value")
_DAY = 24 * 3600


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
            events, lag = edf_events(library.read_edf(path), path), _lag(path, recording)
            return [event._replace(onset=event.onset + lag) for event in events]
        if not path.read_bytes().endswith(b"\0\0"):
            raise ValueError("it does not end as a WFDB annotation file does")
        marks = library.read_annotations(path.absolute())
        if not marks.fs:
            rule = "The annotations do not state their sampling rate."
            raise InputError(rule, file=path, mend=f"Put {path.stem}.hea beside them.")
        each = zip(marks.sample / marks.fs, marks.aux_note, marks.symbol, strict=True)
        return [Event(onset, 0, text.strip("\0") or symbol) for onset, text, symbol in each]


def edf_events(edf: Any, path: Path) -> list[Event]:
    try:
        return [Event(mark.onset, mark.duration or 0, mark.text) for mark in edf.annotations]
    except UnicodeDecodeError:
        rule = "The annotations are not in UTF-8, as EDF+ requires."
        raise InputError(rule, file=path, mend="Export it again, or without them.") from None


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
        mend = "Write it as 75.5 or 1:15.5."
        raise InputError(rule, file=file, place=f"line {line}", mend=mend) from None
    return sum(part * 60**power for power, part in enumerate(reversed(parts)))


def _from_table(path: Path) -> list[Event]:
    lines = [] if path.suffix.lower() == ".xlsx" else read_lines(path)
    if len(lines) == 1 and "onset" in lines[0][1].casefold():
        return []
    table = read_table(path)
    columns = {"_".join(name.casefold().split()): name for name in table.columns}
    text = next((columns[name] for name in _TEXT_COLUMNS if name in columns), None)
    if text is None or "onset" not in columns:
        rule = f"A table of events needs the column onset, and one of {', '.join(_TEXT_COLUMNS)}."
        raise InputError(rule, file=path, mend="Mend the header.")
    events = []
    for row in table.rows:
        for doubt in (row.doubts.get(columns.get(name, "")) for name in ("onset", "duration")):
            if doubt:
                raise table.error(row, doubt.rule, "Save it with no marks between thousands.")
        seconds = row.cells.get(columns.get("duration", ""), "")
        seconds = "0" if seconds.casefold() in ("", "n/a") else seconds
        times = (clock_seconds(t, path, row.number) for t in (row.cells[columns["onset"]], seconds))
        events.append(Event(next(times), next(times), row.cells[text]))
    return events
