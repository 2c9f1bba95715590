"""The files of a recording, and the reader that opens them."""

import glob
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from gnnmed.errors import InputError
from gnnmed.readers.damage import COPY_AGAIN, damage_reported
from gnnmed.readers.recordings.base import MOST_SECONDS, Recording, RecordingReading
from gnnmed.readers.recordings.edf import open_edf
from gnnmed.readers.recordings.physionet import open_wfdb
from gnnmed.readers.recordings.plain import open_array, open_heartbeats
from gnnmed.readers.recordings.raw import open_brainvision, open_fif


def open_recording(path: Path, reading: RecordingReading) -> Recording:
    """Damage that a library finds, now or when samples are read, is an `InputError`."""
    path = _header(path)
    path.stat()
    name = path.name.lower().removesuffix(".gz")
    reader = (
        _FORMATS.get(Path(name).suffix, open_array)
        if reading.holds == "signal"
        else open_heartbeats
    )
    guarded = partial(damage_reported, path, "The recording cannot be read", COPY_AGAIN)
    with guarded():
        recording = reader(path, reading)
    if not 0 < recording.seconds <= MOST_SECONDS:
        rule = f"The recording lasts {recording.seconds:,.0f} s; the limit is {MOST_SECONDS:,}."
        raise InputError(rule, file=path, mend="Check its header, or split it.")
    read, events = guarded()(recording.read), guarded()(recording.events)
    return replace(recording, read=read, events=events)


def _header(path: Path) -> Path:
    """WFDB records go by their name, with or without a suffix."""
    if path.suffix == ".dat" and path.with_suffix(".hea").is_file():
        return path.with_suffix(".hea")
    header = path.with_name(f"{path.name}.hea")
    return header if header.is_file() and not path.is_file() else path


def recording_files(path: Path, *, segments: bool = True) -> list[Path]:
    """A recording's header, and the files that hold its samples and markers."""
    path = _header(path)
    suffix = path.suffix.lower()
    if path.name.lower().endswith((".fif", ".fif.gz")):
        name = glob.escape(path.name)
        later = name.replace(".fif", "-[0-9]*.fif"), re.sub(r"_split-0*1(?=_)", "_split-*", name)
        return [path, *sorted({part for each in later for part in path.parent.glob(each)} - {path})]
    if suffix not in (".hea", ".vhdr"):
        return [path]
    text = path.read_text("latin-1")
    if suffix == ".vhdr":
        if "Codepage=UTF-8" in text:
            text = path.read_text("utf-8", "replace")
        names = re.findall(r"(?im)^(?:Data|Marker)File\s*=\s*(.+?)\s*$", text)
        return [path, *(path.parent / name.replace("$b", path.stem) for name in names)]
    first, *names = re.findall(r"(?m)^\s*([^#\s]\S*)", text) or [""]
    names = [name for name in dict.fromkeys(names) if name != "~"]
    if "/" in first and segments:
        headers = (path.parent / f"{name}.hea" for name in names)
        return [path, *(f for each in headers for f in recording_files(each, segments=False))]
    return [path, *(path.parent / name for name in names)]


_FORMATS: dict[str, Callable[[Path, RecordingReading], Recording]] = {
    ".edf": open_edf,
    ".bdf": open_edf,
    ".rec": open_edf,
    ".fif": open_fif,
    ".vhdr": open_brainvision,
    ".hea": open_wfdb,
}
