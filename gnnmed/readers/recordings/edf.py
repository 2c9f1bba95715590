"""EDF and BDF, through edfio, which keeps each channel at its own rate."""

import struct
import warnings
from pathlib import Path

import numpy as np

from gnnmed.errors import InputError
from gnnmed.extras import require
from gnnmed.readers.damage import COPY_AGAIN
from gnnmed.readers.event_files import edf_events
from gnnmed.readers.recordings.base import Recording, RecordingReading, Samples
from gnnmed.records.notes import note


def open_edf(path: Path, reading: RecordingReading) -> Recording:
    edfio = require("edfio", "signals")
    width, records = _extent(path)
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
        records * edf.data_record_duration,
        read,
        lambda: edf_events(edf, path),
        {s.label for s in signals if len({*s.physical_range}) < 2 or len({*s.digital_range}) < 2},
    )


def _extent(path: Path) -> tuple[int, int]:
    """The bytes in a sample, and the data records. edfio would go by the file's size alone."""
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
    if 0 < records < held:
        note(
            f"The {held - records} data records beyond the header's count are not read.", file=path
        )
    return width, records if records > 0 else held
