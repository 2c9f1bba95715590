"""Formats that describe themselves: EDF and BDF, FIF and BrainVision, and WFDB."""

import re
import struct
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


def open_edf(path: Path, reading: RecordingReading) -> Recording:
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


def open_with_mne(path: Path, reading: RecordingReading) -> Recording:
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


def open_wfdb(path: Path, reading: RecordingReading) -> Recording:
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
