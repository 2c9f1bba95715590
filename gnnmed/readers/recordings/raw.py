"""FIF and BrainVision, through MNE's `Raw`."""

import gzip
import os
import re
import struct
import threading
from pathlib import Path
from typing import Any

import numpy as np

from gnnmed.errors import InputError
from gnnmed.extras import require
from gnnmed.readers.damage import COPY_AGAIN
from gnnmed.readers.events import Event
from gnnmed.readers.recordings.base import Recording, RecordingReading, Samples

_FIF_UNITS = {107: "v", 112: "t", 201: "t/m"}
_FIF_TAG = struct.Struct(">i4xi4x")
_BLOCK_END, _MEASUREMENT = 105, (100).to_bytes(4)
_OPENING = threading.Lock()
"""MNE quietens a call by changing the level of its one logger, and then changing it back."""
_SEAMS = ("New Segment", "EDGE")
"""Marks where a recording was paused or joined to another. No window may span one."""


def open_fif(path: Path, reading: RecordingReading) -> Recording:
    raw = _open_raw(path)
    for part in raw.filenames:
        _check_fif_length(Path(part))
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
    with _OPENING:
        return require("mne", "signals").io.read_raw(path, verbose="error")


def _from_raw(raw: Any, units: list[str], scales: Samples) -> Recording:
    """`scales` is what MNE has multiplied each channel by."""
    rate, marks, events = raw.info["sfreq"], raw.annotations, []
    for onset, seconds, text in zip(marks.onset, marks.duration, marks.description, strict=True):
        if text.startswith(_SEAMS):
            seconds, text = 0, "BAD"
        events.append(Event(onset - raw.first_time, seconds, text))

    def read(channels: list[int], start: int, stop: int) -> Samples:
        return raw.get_data(channels, start, stop) / scales[channels, None]

    rates, bad = [rate] * len(units), set(raw.info["bads"])
    return Recording(raw.ch_names, rates, units, raw.n_times / rate, read, lambda: events, bad)


def _check_fif_length(path: Path) -> None:
    """MNE reads a file that is cut short as a shorter recording. A whole one closes its block."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        while len(head := stream.read(_FIF_TAG.size)) == _FIF_TAG.size:
            kind, size = _FIF_TAG.unpack(head)
            if kind != _BLOCK_END:
                stream.seek(max(size, 0), os.SEEK_CUR)
            elif stream.read(size) == _MEASUREMENT:
                return
    raise InputError("The samples end too soon.", file=path, mend=COPY_AGAIN)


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
