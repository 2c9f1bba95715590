"""A first look at a recording's channels: their values, their units, and those that are absent."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gnnmed.errors import InputError
from gnnmed.readers.recordings.base import UNITS, Recording, RecordingReading, Samples
from gnnmed.records.notes import note
from gnnmed.signals.montage import derive

_PROBES = 12
_PROBE_SECONDS = 5.0


def probe(recording: Recording, channels: list[int]) -> dict[int, Samples]:
    """Each channel's finite values in a few stretches spread over the recording."""
    probes: dict[int, Samples] = {}
    for rate in {recording.rates[at] for at in channels}:
        group = [at for at in channels if recording.rates[at] == rate]
        length, piece = round(recording.seconds * rate), max(round(_PROBE_SECONDS * rate), 100)
        if length <= _PROBES * piece:
            values = recording.read(group, 0, length)
        else:
            starts = np.linspace(0, length - piece, _PROBES).astype(int).tolist()
            values = np.hstack([recording.read(group, start, start + piece) for start in starts])
        probes |= {at: row[np.isfinite(row)] for at, row in zip(group, values, strict=True)}
    return probes


def rises(values: Samples) -> bytes:
    """Whether each sample is above the one before, which no change of unit or level alters."""
    return np.packbits(np.diff(values) > 0).tobytes()


def to_microvolts(
    recording: Recording, channel: int, reading: RecordingReading, file: Path
) -> float:
    unit = reading.unit or recording.units[channel]
    if unit.strip().casefold() not in UNITS:
        stated = f'the unit "{unit}"' if unit.strip() else "no unit"
        rule = f'The channel "{recording.names[channel]}" has {stated}.'
        raise InputError(rule, file=file, mend='In the cohort file, set unit = "uV", say.')
    return UNITS[unit.strip().casefold()]


def report_absent(
    wanted: list[str],
    weights: NDArray[np.float64],
    names: list[str],
    file: Path,
    *,
    filled: bool,
) -> None:
    """The channels that `weights` cannot make: a note if they are `filled`, or else an error."""
    named = [row.any() for row in derive(wanted, names)]
    absent = [(wanted[at], named[at]) for at in np.flatnonzero(~weights.any(1))]
    faults = [
        f"{what}: {', '.join(channels)}."
        for what, held in (("Dead channels", True), ("Missing channels", False))
        if (channels := [name for name, there in absent if there == held])
    ]
    if filled:
        note(" ".join(faults), file=file, mend="They are made from their neighbours.")
        return
    mend = "Exclude the recording."
    if not all(named):
        spare = [name for at, name in enumerate(names) if not weights[:, at].any()]
        mend = f"The file's other channels are: {', '.join(spare[:40]) or 'none'}. "
        mend += "If one is spelt another way, map it under rename in the cohort file."
    raise InputError(" ".join(faults), file=file, mend=mend)
