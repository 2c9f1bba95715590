"""What the builders for EEG, ECG and other recordings share: channels, filters and windows."""

import hashlib
import math
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator
from torch import Tensor

from gnnmed.errors import InputError, nearest
from gnnmed.graphs.base import Builder
from gnnmed.pyg import Data
from gnnmed.readers.event_files import event_files, read_events
from gnnmed.readers.events import Event
from gnnmed.readers.recordings.base import Recording, RecordingReading, Samples
from gnnmed.readers.recordings.opening import open_recording, recording_files
from gnnmed.records.notes import note
from gnnmed.records.record import Record
from gnnmed.signals.channels import probe, report_absent, rises, to_microvolts
from gnnmed.signals.electrodes import MONTAGES, ends
from gnnmed.signals.epochs import Epochs
from gnnmed.signals.montage import derive
from gnnmed.signals.stream import Stream, band_filter

MOST_WINDOWS = 100_000
MOST_VALUES = 1 << 28
"""In the graphs of one recording."""

_BLOCK_VALUES = 1 << 21


class Recorded(Builder):
    Reading = RecordingReading
    usual_size: ClassVar[tuple[float, float] | None] = None
    """Bounds on a typical channel's standard deviation in microvolts, if the unit matters."""

    scaling: Literal["centre", "standardise", "none"] = "standardise"
    channels: list[str] = Field(min_length=1, max_length=512)
    """Or the name of a montage. `A-B` is a bipolar channel."""
    rate: float = Field(gt=0, le=20_000)
    high_pass: float | None = Field(None, ge=0)
    low_pass: float | None = Field(None, ge=0)
    """In hertz. Zero turns either off."""
    notch: list[float] = Field([], max_length=20)
    window: float = Field(gt=0, le=3600)
    stride: float | None = Field(None, gt=0)
    """Seconds from one window to the next. By default they meet."""
    reject: float | None = Field(None, gt=0)
    """Leave out a window in which a channel spans more microvolts than this."""
    epochs: Epochs | None = None

    @field_validator("channels", mode="before")
    @classmethod
    def _montage_by_name(cls, channels: Any) -> Any:
        if not isinstance(channels, str):
            return channels
        if channels not in MONTAGES:
            raise ValueError(f'Unknown montage "{channels}". {nearest(channels, MONTAGES)}')
        return MONTAGES[channels].split()

    @model_validator(mode="after")
    def _can_be_filtered(self) -> Self:
        if len(set(map(ends, self.channels))) < len(self.channels):
            raise ValueError("Two channels are the same one, perhaps spelt differently.")
        edges = [edge for edge in (self.high_pass, self.low_pass) if edge]
        if edges != sorted(set(edges)) or any(not 1e-4 < e / self.rate < 0.5 for e in edges):
            raise ValueError(
                "high_pass must be below low_pass, and both from rate/10,000 to rate/2."
            )
        if any(not 1 < hertz < self.rate / 2 for hertz in self.notch):
            raise ValueError("A notch must lie above 1 Hz and below half of rate.")
        if self.samples < 4 or self.step * self.rate < 1:
            raise ValueError("A window needs four samples or more, and a stride one.")
        if self.samples * len(self.channels) > MOST_VALUES >> 4:
            raise ValueError(f"A window may hold {MOST_VALUES >> 4:,} samples. Shorten it.")
        return self

    @property
    def samples(self) -> int:
        return round(self.window * self.rate)

    @property
    def step(self) -> float:
        return self.stride or self.window

    @property
    def tiled(self) -> bool:
        """Whether the cases follow one another through a recording, each with its own label."""
        return bool(self.epochs and self.epochs.cut == "tiles")

    @property
    def supplies(self) -> list[str]:
        return [self.epochs.column] if self.epochs else []

    @property
    def highest(self) -> float:
        """The highest frequency that the features read, which a file's rate must allow."""
        return self.low_pass or 0

    @property
    def pooled(self) -> bool:
        """Whether all of a recording's windows make one case."""
        return False

    @property
    def window_values(self) -> int:
        """How many numbers are in memory for each window while its graph is made."""
        return self.samples * len(self.channels)

    @abstractmethod
    def graphs(self, blocks: Iterator[Tensor]) -> list[Data]:
        """Cases from the blocks of [windows, channels, samples]: one a window, unless pooled."""

    def mixed(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """The last word on how channels are made, where rows of zeros stand for absent ones."""
        return weights

    def sources(self, record: Record) -> list[Path]:
        main, events = _files(record)
        return [*recording_files(main), *(event_files(events) if events else [])]

    def build(self, record: Record) -> list[Data]:
        file, events_file = _files(record)
        recording = open_recording(file, record.reading)
        stream, scan = self.stream(recording, record.reading, file)
        starts, labels = self._place(stream, record.reading, file, events_file)
        kept = np.ones(len(starts), bool)
        cases = self.graphs(self._blocks(stream, starts, kept, file))
        if not self.pooled:
            starts = starts[kept]
            follows = np.diff(starts, prepend=-np.inf) < 1.5 * self.step * self.rate
            times = torch.from_numpy(starts / self.rate).float()
            for case, start, joined in zip(cases, times, torch.from_numpy(follows), strict=True):
                case.start = start
                if self.tiled:
                    case.follows, case.seconds = joined, torch.tensor(float(self.step))
        if self.epochs:
            for case, at in zip(cases, np.flatnonzero(kept), strict=True):
                case.fields = {self.epochs.column: labels[at]}
        cases[0].scans = [scan]
        return cases

    def stream(
        self, recording: Recording, reading: RecordingReading, file: Path
    ) -> tuple[Stream, str]:
        """The recording in the study's terms, and a digest that does not hang on annotations."""
        renamed = {old.casefold(): new for old, new in reading.rename.items()}
        names = [renamed.get(name.strip().casefold(), name) for name in recording.names]
        dead = {at for at, name in enumerate(recording.names) if name in recording.bad}
        probes: dict[int, Samples] = {}
        while True:
            weights = derive(self.channels, names, dead)
            used = np.flatnonzero(weights.any(0)).tolist()
            probes |= probe(recording, [at for at in used if at not in probes])
            flat = {at for at in used if not probes[at].size or not np.ptp(probes[at])}
            if not flat:
                break
            dead |= flat
        mixed = self.mixed(weights)
        if not weights.any(1).all():
            report_absent(self.channels, weights, names, file, filled=bool(mixed.any(1).all()))
        for at in used:
            if recording.rates[at] < 2 * self.highest:
                rule = f'"{names[at]}" is sampled at {recording.rates[at]:g} Hz, too slowly to hold'
                raise InputError(f"{rule} the study's {self.highest:g} Hz.", file=file)
        levels, scales = np.zeros(len(names)), np.ones(len(names))
        levels[used] = [probes[at].mean() for at in used]
        if self.usual_size:
            scales[used] = [to_microvolts(recording, at, reading, file) for at in used]
            self._check_size(float(np.median([probes[at].std() * scales[at] for at in used])), file)
        kernel = band_filter(self.rate, self.high_pass, self.low_pass, tuple(self.notch))
        digests = sorted(hashlib.sha256(rises(probes[at])).digest() for at in used)
        scan = hashlib.sha256(b"".join(digests)).hexdigest()
        return Stream(recording, mixed * scales, levels, self.rate, kernel), scan

    def _check_size(self, size: float, file: Path) -> None:
        assert self.usual_size
        low, high = self.usual_size
        if not low <= size <= high:
            rule = f"A typical channel varies by {size:.3g} µV, outside {low:g} to {high:g}."
            raise InputError(rule, file=file, mend="Set the right unit in the cohort file.")

    def _place(
        self, stream: Stream, reading: RecordingReading, file: Path, events_file: Path | None
    ) -> tuple[NDArray[np.int64], list[str | None]]:
        """The first sample and the label of each window that is whole and not marked as bad."""
        seconds = stream.recording.seconds
        self._check_count(seconds / self.step if self.tiled or not self.epochs else 0, file)
        own = stream.recording.events()
        given: list[Event] = read_events(events_file, file) if events_file else own
        if self.epochs:
            events = reading.labelled(given, events_file or file)
            times, labels = self.epochs.place(
                events, seconds, self.window, self.step, events_file or file
            )
            self._check_count(len(times), file)
        else:
            times = np.arange(0, seconds, self.step)
            labels = [None] * len(times)
        starts = (times * self.rate).round().astype(np.int64)
        whole = (starts >= 0) & (starts + self.samples <= stream.length)
        if not whole.any():
            rule = f"The recording's {seconds:g} s hold no window of {self.window:g} s to use."
            raise InputError(rule, file=file, mend="Exclude it.")
        for event in {*own, *given}:
            if event.bad:
                whole &= (times >= event.onset + event.seconds) | (
                    times + self.window <= event.onset
                )
        return starts[whole], [label for label, kept in zip(labels, whole, strict=True) if kept]

    def _check_count(self, windows: float, file: Path) -> None:
        layout = self.layout
        each = math.prod(layout.shape) + (layout.shape[0] ** 2 if layout.adj is None else 0)
        most = 100 * MOST_WINDOWS if self.pooled else min(MOST_WINDOWS, MOST_VALUES // each)
        if windows > most:
            rule = f"The recording has {windows:,.0f} windows; this study's limit is {most:,}."
            raise InputError(rule, file=file, mend="Split it, or lengthen graph.stride.")

    def _blocks(
        self, stream: Stream, starts: NDArray[np.int64], kept: NDArray[np.bool_], file: Path
    ) -> Iterator[Tensor]:
        """The windows, a few megabytes at a time. Those it rejects are marked in `kept`."""
        most = max(1, _BLOCK_VALUES // self.window_values)
        density = np.array(stream.recording.rates)[stream.weights.any(0)].sum() / self.rate
        reach, at = _BLOCK_VALUES / max(density, len(self.channels)), 0
        while at < len(starts):
            end = min(at + most, int(starts.searchsorted(starts[at] + reach, "right")))
            values, lost = stream.read(starts[at], starts[end - 1] + self.samples)
            offsets = torch.from_numpy(starts[at:end] - starts[at])
            windows = torch.from_numpy(values).float().unfold(1, self.samples, 1)
            windows = windows.transpose(0, 1)[offsets]
            sound = ~torch.from_numpy(lost).unfold(0, self.samples, 1)[offsets].any(1)
            if self.reject:
                sound &= (windows.amax(2) - windows.amin(2)).amax(1) <= self.reject
            kept[at:end], at = sound.numpy(), end
            if sound.any():
                yield windows[sound]
        if not kept.any():
            rule = "Every window is marked as bad, has a gap or spans more than graph.reject."
            raise InputError(rule, file=file, mend="Exclude the recording.")
        if not kept.all():
            note(f"{(~kept).sum()} of {len(kept)} windows are rejected as artefacts.", file=file)


def _files(record: Record) -> tuple[Path, Path | None]:
    if "main" not in record.files or set(record.files) - {"main", "events"}:
        rule = f"A recording is read from the files main and events, not {sorted(record.files)}."
        raise record.error(rule, "Mend files in the cohort file.")
    return record.files["main"], record.files.get("events")
