"""What every reader of recordings takes and gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from gnnmed.readers.events import Event, EventReading

Samples = NDArray[np.float64]

UNITS = {"v": 1e6, "mv": 1e3, "uv": 1.0, "μv": 1.0, "nv": 1e-3, "t": 1e14, "t/m": 1e13}
"""To microvolts. MEG is brought to the same size: tens of femtotesla, and fT/cm."""
MOST_SECONDS = 14 * 24 * 3600


class RecordingReading(EventReading):
    holds: Literal["signal", "beats", "intervals"] = "signal"
    """Or the times of heartbeats, or the intervals between them, which give the channel `RR`."""
    rename: dict[str, str] = {}
    unit: Literal["V", "mV", "uV", "µV", "nV", "T", "T/m"] | None = None
    """It overrules the files' own."""
    channels: list[str] | None = None
    """For plain arrays, as are the keys below."""
    rate: float | None = Field(None, gt=0, le=1e6)
    transposed: bool = False
    """Whether an array has a row for each channel."""
    samples: int | None = Field(None, ge=2)
    """Of each channel, where one column holds channel after channel."""
    variable: str | None = None


@dataclass(frozen=True)
class Recording:
    names: Sequence[str]
    rates: Sequence[float]
    units: Sequence[str]
    seconds: float
    read: Callable[[list[int], int, int], Samples]
    """Channels of one rate, from a sample up to a sample: [channels, samples], in `units`."""
    events: Callable[[], list[Event]] = list
    bad: set[str] = field(default_factory=set)
    """Channels that the file marks as bad."""
