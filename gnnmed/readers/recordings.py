"""Recordings of several channels, opened so that any stretch of them can be read."""

import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from gnnmed.errors import InputError
from gnnmed.extras import require
from gnnmed.readers.arrays import read_lines, read_matrix
from gnnmed.readers.damage import COPY_AGAIN, damage_reported
from gnnmed.readers.events import Event, EventReading, clock_seconds, edf_events

Samples = NDArray[np.float64]

UNITS = {"v": 1e6, "mv": 1e3, "uv": 1.0, "μv": 1.0, "nv": 1e-3, "t": 1e14, "t/m": 1e13}
"""To microvolts. MEG is brought to the same size: tens of femtotesla, and fT/cm."""
MOST_SECONDS = 14 * 24 * 3600

_FIF_UNITS = {107: "v", 112: "t", 201: "t/m"}
_HEART_RATE = 4.0
"""Samples a second in the series of intervals between heartbeats."""
_BEAT_SECONDS = (0.25, 2.5)
_LONGEST_GAP = 10.0


class RecordingReading(EventReading):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    holds: Literal["signal", "beats", "intervals"] = "signal"
    """Or the times of heartbeats, or the intervals between them, which give the channel `RR`."""
    rename: dict[str, str] = {}
    unit: Literal["V", "mV", "uV", "µV", "nV", "T", "T/m"] | None = None
    """It overrules the files' own."""
    channels: list[str] | None = None
    """For plain arrays, as are the keys below."""
    rate: float | None = Field(None, gt=0, le=1e6)
    transposed: bool = False
    """Whether an array has a row for each channel."""
    samples: int | None = Field(None, ge=2)
    """Of each channel, where one column holds channel after channel."""
    variable: str | None = None


@dataclass(frozen=True)
class Recording:
    names: Sequence[str]
    rates: Sequence[float]
    units: Sequence[str]
    seconds: float
    read: Callable[[list[int], int, int], Samples]
    """Channels of one rate, from a sample up to a sample: [channels, samples], in `units`."""
    events: Callable[[], list[Event]] = list
    bad: set[str] = field(default_factory=set)
    """Channels that the file marks as bad."""


def open_recording(path: Path, reading: RecordingReading) -> Recording:
    """Damage that a library finds, now or when samples are read, is an `InputError`."""
    path = _header(path)
    path.stat()
    name = path.name.lower().removesuffix(".gz")
    reader = _FORMATS.get(Path(name).suffix, _array) if reading.holds == "signal" else _heartbeats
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
    if suffix == ".fif":
        stem = re.sub(r"_split-0*1(?=_)", "_split-*", path.name)
        parts = {*path.parent.glob(f"{path.stem}-[0-9]*.fif"), *path.parent.glob(stem)}
        return [path, *sorted(parts - {path})]
    if suffix not in (".hea", ".vhdr"):
        return [path]
    text = path.read_text("latin-1")
    if suffix == ".vhdr":
        names = re.findall(r"(?im)^(?:Data|Marker)File\s*=\s*(.+?)\s*$", text)
        return [path, *(path.parent / name.replace("$b", path.stem) for name in names)]
    first, *names = re.findall(r"(?m)^\s*([^#\s]\S*)", text) or [""]
    names = [name for name in dict.fromkeys(names) if name != "~"]
    if "/" in first and segments:
        headers = (path.parent / f"{name}.hea" for name in names)
        return [path, *(f for each in headers for f in recording_files(each, segments=False))]
    return [path, *(path.parent / name for name in names)]


def _edf(path: Path, reading: RecordingReading) -> Recording:
    edfio = require("edfio", "signals")
    width = _check_edf_length(path)
    edf = (edfio.read_bdf if width == 3 else edfio.read_edf)(path, header_encoding="latin-1")
    if edf.reserved.startswith(("EDF+D", "BDF+D")) and not edf.is_continuous:
        rule = "The recording has gaps, so its times would not match its annotations."
        raise InputError(rule, file=path, mend="Split it into continuous files.")
    signals = edf.signals

    def read(channels: list[int], start: int, stop: int) -> Samples:
        rate = signals[channels[0]].sampling_frequency
        return np.stack([signals[at].get_data_slice(start / rate, stop / rate) for at in channels])

    return Recording(
        [signal.label for signal in signals],
        [signal.sampling_frequency for signal in signals],
        [signal.physical_dimension for signal in signals],
        edf.duration,
        read,
        lambda: edf_events(edf),
        {s.label for s in signals if s.physical_min == s.physical_max},
    )


def _check_edf_length(path: Path) -> int:
    """Gives the bytes in a sample. The libraries would read a file that is cut short."""
    with path.open("rb") as stream:
        head = stream.read(256)
        try:
            size, records, count = int(head[184:192]), int(head[236:244]), int(head[252:256])
            stream.seek(256 + 216 * count)
            samples = sum(map(int, struct.unpack("8s" * count, stream.read(8 * count))))
        except (ValueError, struct.error):
            raise InputError("This is not an EDF header.", file=path, mend=COPY_AGAIN) from None
    width = 3 if head[:1] == b"\xff" else 2
    held = (path.stat().st_size - size) // (samples * width)
    if held < records:
        rule = f"The file holds {held} of the {records} data records that its header promises."
        raise InputError(rule, file=path, mend=COPY_AGAIN)
    return width


def _with_mne(path: Path, reading: RecordingReading) -> Recording:
    mne = require("mne", "signals")
    mne.set_log_level("error")
    raw = mne.io.read_raw(path)
    if path.suffix.lower() == ".vhdr":
        _check_brainvision_length(path, raw)
    else:
        raw.get_data(start=raw.n_times - 1)
    rate, marks = raw.info["sfreq"], raw.annotations
    events = [
        Event(onset - raw.first_time, seconds, text)
        for onset, seconds, text in zip(marks.onset, marks.duration, marks.description, strict=True)
        if not text.startswith(("New Segment", "EDGE"))
    ]
    return Recording(
        raw.ch_names,
        [rate] * len(raw.ch_names),
        [_FIF_UNITS.get(int(channel["unit"]), "") for channel in raw.info["chs"]],
        raw.n_times / rate,
        lambda channels, start, stop: raw.get_data(channels, start, stop),
        lambda: events,
        set(raw.info["bads"]),
    )


def _check_brainvision_length(path: Path, raw: Any) -> None:
    """The format need not state its length, but a whole file ends with a whole frame."""
    header = path.read_text("latin-1")
    stated = re.search(r"(?im)^DataPoints\s*=\s*(\d+)", header)
    binary = not re.search(r"(?im)^DataFormat\s*=\s*ASCII", header)
    ragged = binary and Path(raw.filenames[0]).stat().st_size % raw.n_times
    if ragged or (stated and int(stated[1]) > raw.n_times):
        raise InputError("The samples end too soon.", file=raw.filenames[0], mend=COPY_AGAIN)


def _wfdb(path: Path, reading: RecordingReading) -> Recording:
    wfdb = require("wfdb", "signals")
    path = path.absolute()  # So that it is never taken for a URL.
    load = partial(wfdb.read_record, path, layout="uniform")

    def read(channels: list[int], start: int, stop: int) -> Samples:
        return load(start=start, stop=stop, channels=channels).signals.values.T

    frames = wfdb.read_header(path).n_frames or load().metadata.n_frames
    try:
        about = load(start=frames - 1, stop=frames).metadata
    except ValueError:
        rule = f"The record's files do not hold the {frames:,} samples that its header promises."
        raise InputError(rule, file=path, mend=COPY_AGAIN) from None
    names, units = ([getattr(s, key) or "" for s in about.signals] for key in ("name", "units"))
    return Recording(names, [about.fs] * len(names), units, frames / about.fs, read)


def _from_memory(values: Samples) -> Callable[[list[int], int, int], Samples]:
    return lambda channels, start, stop: values[channels, start:stop]


def _array(path: Path, reading: RecordingReading) -> Recording:
    if reading.rate is None:
        mend = "In the cohort file, set rate, and channels and unit too."
        raise InputError("A plain array does not state its sampling rate.", file=path, mend=mend)
    values, header = read_matrix(path, reading.variable)
    names = reading.channels or (() if reading.transposed else header)
    if not names:
        mend = "In the cohort file, list them in order: channels = [...]."
        raise InputError("The array does not name its channels.", file=path, mend=mend)
    if reading.samples:
        if values.size != reading.samples * len(names) or min(values.shape) > 1:
            rule = f"The array is {values.shape}, not one column of {len(names)} channels"
            raise InputError(f"{rule} × {reading.samples} samples.", file=path, mend=COPY_AGAIN)
        values = values.reshape(len(names), -1)
    elif not reading.transposed:
        values = values.T
    if len(values) != len(names):
        mend = "Check channels in the cohort file."
        if len(values) == 1 or values.shape[1] == 1:
            mend = "If one column holds channel after channel, set samples in the cohort file."
        elif values.shape[1] == len(names):
            mend = "It looks transposed: check the key transposed in the cohort file."
        rule = f"The array has {len(values)} channels, not {len(names)}."
        raise InputError(rule, file=path, mend=mend)
    seconds, count = values.shape[1] / reading.rate, len(names)
    return Recording(names, [reading.rate] * count, [""] * count, seconds, _from_memory(values))


def _heartbeats(path: Path, reading: RecordingReading) -> Recording:
    """The intervals between beats, in seconds, as an evenly sampled channel."""
    if reading.holds == "beats":
        rows = [(number, line) for number, line in read_lines(path) if line.lstrip()[0].isdigit()]
        times = np.array([clock_seconds(line.split()[0], path, number) for number, line in rows])
    else:
        values = read_matrix(path, reading.variable).values
        if min(values.shape) > 1:
            raise InputError("A list of intervals has one column.", file=path)
        times = np.append(0, values.cumsum()) / (1000 if np.median(values) > 10 else 1)
    intervals = np.diff(times)
    sound = (intervals >= _BEAT_SECONDS[0]) & (intervals <= _BEAT_SECONDS[1])
    if 2 * sound.sum() <= len(sound) or not (intervals >= 0).all() or times[-1] > MOST_SECONDS:
        rule = f"These are not the {reading.holds} of a heart, in order and in seconds."
        raise InputError(rule, file=path, mend="Check holds in the cohort file.")
    ends = times[1:][sound]
    series = np.interp(np.arange(0, times[-1], 1 / _HEART_RATE), ends, intervals[sound])
    gaps = np.diff(ends, prepend=0)
    lost = [Event(e - g, g, "BAD") for e, g in zip(ends, gaps, strict=True) if g > _LONGEST_GAP]
    seconds = len(series) / _HEART_RATE
    return Recording(["RR"], [_HEART_RATE], [""], seconds, _from_memory(series[None]), lambda: lost)


_FORMATS: dict[str, Callable[[Path, RecordingReading], Recording]] = {
    ".edf": _edf,
    ".bdf": _edf,
    ".rec": _edf,
    ".fif": _with_mne,
    ".vhdr": _with_mne,
    ".hea": _wfdb,
}
