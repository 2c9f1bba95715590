"""Arrays and lists of heartbeats, which the cohort file describes. They are read whole."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from gnnmed.errors import InputError
from gnnmed.readers.arrays import read_matrix
from gnnmed.readers.damage import COPY_AGAIN
from gnnmed.readers.event_files import clock_seconds
from gnnmed.readers.events import Event
from gnnmed.readers.lines import read_lines
from gnnmed.readers.recordings.base import MOST_SECONDS, Recording, RecordingReading, Samples

_HEART_RATE = 4.0
"""Samples a second in the series of intervals between heartbeats."""
_BEAT_SECONDS = (0.25, 2.5)
_LONGEST_GAP = 10.0


def _from_memory(values: Samples) -> Callable[[list[int], int, int], Samples]:
    return lambda channels, start, stop: values[channels, start:stop]


def open_array(path: Path, reading: RecordingReading) -> Recording:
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


def open_heartbeats(path: Path, reading: RecordingReading) -> Recording:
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
