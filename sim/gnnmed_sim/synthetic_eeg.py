"""Synthetic EEG with annotated seizures, written as EDF in the habits of different hospitals.

The background is 1/f noise with a posterior alpha rhythm. A seizure is a spike-and-wave rhythm that
slows as it goes, around a focus that each patient has. Blinks and bursts of muscle, which are not
annotated, give a detector something to mistake for one. Nothing here is a model of real epilepsy.
"""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from gnnmed.extras import require
from gnnmed.options import Options
from gnnmed.signals.electrodes import MONTAGES, position
from gnnmed.storage.files import drafting
from gnnmed.terminal.progress import progress

_CHANNELS = MONTAGES["10-20"].split()
_OLD_NAMES = {"T7": "T3", "T8": "T4", "P7": "T5", "P8": "T6"}
_SEIZURE_SECONDS = (12, 40)


class Habit(NamedTuple):
    spelling: str
    old_names: bool
    rate: int
    unit: str
    annotation: str


_HABITS = (
    Habit("EEG {}-REF", True, 256, "uV", "Seizure"),
    Habit("{}.", False, 200, "mV", "sz"),
    Habit("{}", False, 128, "uV", "SEIZURE"),
)


class Seizures(Options):
    sites: int = Field(3, ge=1, le=1000)
    patients: int = Field(150, ge=2, le=100_000)
    minutes: int = Field(5, ge=1, le=1440)
    seed: int = Field(0, ge=0)


def synthesise_seizures(options: Seizures, out: Path) -> None:
    """Write `study.toml`, `cohort.toml`, a table and a recording for each patient."""
    with drafting(out, empty=True) as draft:
        _write(options, draft)


def _write(options: Seizures, out: Path) -> None:
    edfio = require("edfio", "signals")
    random, rows = np.random.default_rng(options.seed), []
    for number in progress(range(options.patients), "Writing recordings"):
        patient, site = f"p{number + 1:05}", number % options.sites
        habit = _HABITS[site % len(_HABITS)]
        microvolts, seizures = _recording(60 * options.minutes, habit.rate, random)
        signals = [
            edfio.EdfSignal(
                values / (1000 if habit.unit == "mV" else 1),
                habit.rate,
                label=habit.spelling.format(
                    _OLD_NAMES.get(name, name) if habit.old_names else name
                ),
                physical_dimension=habit.unit,
            )
            for name, values in zip(_CHANNELS, microvolts, strict=True)
        ]
        marks = [edfio.EdfAnnotation(*seizure, habit.annotation) for seizure in seizures]
        order = -1 if site % 2 else 1
        edfio.Edf(signals[::order], annotations=marks).write(out / f"{patient}.edf")
        rows.append([patient, f"site{site + 1}"])
    with (out / "patients.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([["id", "site"], *rows])
    (out / "study.toml").write_text(_STUDY)
    (out / "cohort.toml").write_text(_COHORT)


def _recording(
    seconds: int, rate: int, random: np.random.Generator
) -> tuple[NDArray[np.float64], list[tuple[int, int]]]:
    """[channels, samples] in microvolts, and each seizure's onset and duration."""
    places, time = (
        np.array([position(name) for name in _CHANNELS]),
        np.arange(seconds * rate) / rate,
    )

    def around(*names: str) -> NDArray[np.float64]:
        distance = np.linalg.norm(places[:, None] - [position(name) for name in names], axis=-1)
        return np.exp(-((distance.min(1) / 70) ** 2))[:, None]

    def span(onset: float, length: float) -> slice:
        return slice(int(onset * rate), int((onset + length) * rate))

    hertz = np.fft.rfftfreq(len(time), 1 / rate)
    white = random.normal(size=(len(places), len(hertz), 2)).view(complex)[..., 0]
    alpha = 2 * around("O1", "O2") * np.exp(-((hertz - random.uniform(8.5, 11.5)) ** 2))
    values = np.fft.irfft(white * ((1 + hertz) ** -0.8 + alpha / 6) * (hertz < 60), len(time))
    values *= random.uniform(12, 25) / values.std()

    for onset in random.uniform(0, seconds, random.poisson(seconds / 20)):
        blink = span(onset, 0.4)
        values[:, blink] += 120 * around("Fp1", "Fp2") * np.hanning(len(time[blink]))
    for onset in random.uniform(0, seconds, random.poisson(seconds / 100)):
        burst = span(onset, random.uniform(1, 5))
        noise = random.normal(size=values[:, burst].shape)
        values[:, burst] += 40 * around(random.choice(["T7", "T8"])) * noise

    focus, seizures = around(random.choice(["F7", "T7", "F3", "F8", "T8", "F4", "Cz"])), []
    for minute in np.sort(random.permutation(seconds // 60)[: random.integers(3)]).tolist():
        length = int(random.integers(*_SEIZURE_SECONDS))
        onset = 60 * minute + int(random.integers(5, 55 - length))
        during = span(onset, length)
        pace = np.linspace(random.uniform(4, 7), 2.5, len(time[during]))
        phase = 2 * np.pi * pace.cumsum() / rate
        wave = np.sin(phase) + 1.5 * np.exp(8 * (np.cos(phase) - 1))
        swell = np.minimum(1, (time[during] - onset) / 4)
        values[:, during] += random.uniform(25, 120) * focus * wave * swell
        seizures.append((onset, length))
    return values, seizures


_COHORT = """\
table = "patients.csv"
patient = "id"
site = "site"
files = "{id}.edf"
events = { seizure = "seizure", sz = "seizure" }
"""

_STUDY = """\
name = "synthetic-seizures"

[target]
kind = "events"
column = "state"
classes = ["background", "seizure"]
weights = { seizure = 5 }
persistence = 2

[graph]
kind = "eeg"
channels = "double-banana"
window = 4
baseline = true
scaling = "none"  # The baseline has centred the features already.

[graph.epochs]
column = "state"
background = "background"

[training]  # A mean over a patient's many windows is a short gradient, so the clip is small.
steps = 20
clip = 0.02
learning_rate = 250

[privacy]
epsilon = 8.0
delta = 1e-5
"""
