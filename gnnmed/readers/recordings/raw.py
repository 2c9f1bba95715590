"""FIF and BrainVision, through MNE's `Raw`."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from gnnmed.errors import InputError
from gnnmed.extras import require
from gnnmed.readers.damage import COPY_AGAIN
from gnnmed.readers.events import Event
from gnnmed.readers.recordings.base import Recording, RecordingReading, Samples

_FIF_UNITS = {107: "v", 112: "t", 201: "t/m"}

_SEAMS = ("New Segment", "EDGE")
"""Marks where a recording was paused or joined to another. No window may span one."""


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
