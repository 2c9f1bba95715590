"""Formats that describe themselves: EDF and BDF, FIF and BrainVision, and WFDB."""

import re
import struct
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gnnmed.errors import InputError
from gnnmed.extras import require
from gnnmed.readers.damage import COPY_AGAIN
from gnnmed.readers.events import Event, edf_events
from gnnmed.readers.recordings.base import Recording, RecordingReading, Samples

_FIF_UNITS = {107: "v", 112: "t", 201: "t/m"}
_SEAMS = ("New Segment", "EDGE")
"""Marks where a recording was paused or joined to another. No window may span one."""


def open_edf(path: Path, reading: RecordingReading) -> Recording:
    edfio = require("edfio", "signals")
    width = _check_edf_length(path)
    with warnings.catch_warnings(action="ignore"):  # Of the length, which is checked above.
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
        {s.label for s in signals if len({*s.physical_range}) < 2 or len({*s.digital_range}) < 2},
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


def open_fif(path: Path, reading: RecordingReading) -> Recording:
    raw = _open_raw(path)
    raw.get_data(start=raw.n_times - 1)
    first = path.with_name(re.sub(r"-\d+(?=\.fif)", "", path.name))
    if first != path and first.is_file() and any(map(path.samefile, _open_raw(first).filenames)):
        mend = "Name only that file, or one patient would count as two."
        raise InputError(f"This is a later part of {first.name}.", file=path, mend=mend)
    units = [_FIF_UNITS.get(int(channel["unit"]), "") for channel in raw.info["chs"]]
    return _from_raw(raw, units, np.ones(len(units)))


def open_brainvision(path: Path, reading: RecordingReading) -> Recording:
    raw = _open_raw(path)
    _check_brainvision(path, raw)
    # MNE makes volts of the header's units, and then drops the unit of a channel with no position.
    units = [raw._orig_units.get(name, "") for name in raw.ch_names]
    return _from_raw(raw, units, np.array([channel["range"] for channel in raw.info["chs"]]))


def _open_raw(path: Path) -> Any:
    mne = require("mne", "signals")
    with warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", "Invalid tag")  # MNE's word for a FIF file that stops.
        return mne.io.read_raw(path, verbose="warning")


def _from_raw(raw: Any, units: list[str], scales: Samples) -> Recording:
    """`scales` is what MNE has multiplied each channel by."""
    rate, marks, events = raw.info["sfreq"], raw.annotations, []
    for onset, seconds, text in zip(marks.onset, marks.duration, marks.description, strict=True):
        if text.startswith(_SEAMS):
            seconds, text = 0, "BAD"
        events.append(Event(onset - raw.first_time, seconds, text))

    def read(channels: list[int], start: int, stop: int) -> Samples:
        return raw.get_data(channels, start, stop, verbose="error") / scales[channels, None]

    rates, bad = [rate] * len(units), set(raw.info["bads"])
    return Recording(raw.ch_names, rates, units, raw.n_times / rate, read, lambda: events, bad)


def _check_brainvision(path: Path, raw: Any) -> None:
    """The format need not state its length, but a whole file ends with a whole frame."""
    header = path.read_text("latin-1")
    if unread := re.search(
        r"(?im)^(UseBigEndianOrder\s*=\s*YES|DataType\s*=\s*\w*FREQ\w*)", header
    ):
        rule = f"A recording with {unread[1]} cannot be read."
        raise InputError(rule, file=path, mend="Export it as a time series in PC byte order.")
    stated = re.search(r"(?im)^DataPoints\s*=\s*(\d+)", header)
    binary = not re.search(r"(?im)^DataFormat\s*=\s*ASCII", header)
    ragged = binary and Path(raw.filenames[0]).stat().st_size % raw.n_times
    if ragged or (stated and int(stated[1]) > raw.n_times):
        raise InputError("The samples end too soon.", file=raw.filenames[0], mend=COPY_AGAIN)


def open_wfdb(path: Path, reading: RecordingReading) -> Recording:
    wfdb = require("wfdb", "signals")
    path = path.absolute()  # So that it is never taken for a URL.
    # A channel may have several samples in a frame, which the uniform layout would average.
    load = partial(wfdb.read_record, path, layout="expanded")

    def read(channels: list[int], start: int, stop: int) -> Samples:
        each = in_frame[channels[0]]
        rows = load(start=start // each, stop=-(-stop // each), channels=channels).signals.values
        return np.stack(rows)[:, start % each :][:, : stop - start]

    frames = wfdb.read_header(path).n_frames or load().metadata.n_frames
    try:
        last = load(start=frames - 1, stop=frames)
    except ValueError:
        rule = f"The record's files do not hold the {frames:,} samples that its header promises."
        raise InputError(rule, file=path, mend=COPY_AGAIN) from None
    about, in_frame = last.metadata, [len(row) for row in last.signals.values]
    names, units = ([getattr(s, key) or "" for s in about.signals] for key in ("name", "units"))
    return Recording(names, [about.fs * each for each in in_frame], units, frames / about.fs, read)
