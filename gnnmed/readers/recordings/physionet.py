"""PhysioNet's WFDB records."""

from functools import partial
from pathlib import Path

import numpy as np

from gnnmed.errors import InputError
from gnnmed.extras import require
from gnnmed.readers.damage import COPY_AGAIN
from gnnmed.readers.recordings.base import Recording, RecordingReading, Samples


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
