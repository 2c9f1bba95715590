"""Where a recording's windows lie, and the label that its annotations give to each."""

from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, model_validator

from gnnmed.errors import InputError
from gnnmed.options import Options
from gnnmed.readers.events import Event
from gnnmed.records.notes import note

Times = NDArray[np.float64]


class LeadUp(Options):
    """A label for the time before an event, such as the pre-ictal interval."""

    to: str
    label: str
    seconds: float = Field(gt=0)
    horizon: float = Field(0, ge=0)
    """Seconds between its end and the event, which are left out."""


class Epochs(Options):
    """`[graph.epochs]`: each window is a case with a label of its own."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    column: str
    """The study's name for the labels; the target reads it."""
    cut: Literal["tiles", "onsets"] = "tiles"
    """Windows all through the recording, or one at each annotation."""
    offset: float = 0
    """Seconds from an annotation's onset to the start of its window."""
    background: str | None = None
    """The label of tiles under no annotation. Without it they are left out."""
    clearance: float = Field(0, ge=0)
    """Background this close to an annotation, in seconds, is left out."""
    lead_up: LeadUp | None = None
    leave_out: list[str] = []

    @model_validator(mode="after")
    def _keys_suit_the_cut(self) -> Self:
        if self.cut == "onsets" and (self.background or self.lead_up or self.clearance):
            raise ValueError('background, clearance and lead_up need cut = "tiles".')
        if self.cut == "tiles" and self.offset:
            raise ValueError('offset needs cut = "onsets".')
        return self

    def place(
        self, events: list[Event], seconds: float, window: float, stride: float, file: Path
    ) -> tuple[Times, list[str | None]]:
        """Each window's start in seconds, in order, and its label. Some may overhang the ends."""
        if events and events[0].onset >= seconds:
            rule = (
                f"The first annotation is at {events[0].onset:g} s, past the end ({seconds:g} s)."
            )
            raise InputError(rule, file=file, mend="Give onsets in seconds from its start.")
        if late := sum(event.onset >= seconds for event in events):
            note(f"Annotations that come after the end of the recording: {late}.", file=file)
        if not events and not self.background:
            note("There are no annotations, so the windows have no labels.", file=file)
            starts = np.arange(0, seconds, stride)
            return starts, [None] * len(starts)
        if self.cut == "onsets":
            starts = np.array([event.onset + self.offset for event in events])
            labels = np.array([event.text for event in events], object)
        else:
            # A tile takes the label at its middle, and a longer window is centred on the tile.
            phase = 0 if self.background else events[0].onset % stride
            middles = np.arange(phase if phase > stride / 100 else 0, seconds, stride) + stride / 2
            starts, labels = middles - window / 2, self._at(middles, stride, events, file)
        unwanted = {"", *(label.casefold() for label in self.leave_out)}
        kept = [label.casefold() not in unwanted for label in labels]
        return starts[kept], labels[kept].tolist()

    def _at(
        self, times: Times, stride: float, events: list[Event], file: Path
    ) -> NDArray[np.object_]:
        labels = np.full(len(times), self.background or "", object)

        def during(start: float, stop: float) -> slice:
            return slice(*times.searchsorted([start, stop]))

        for event in events:
            if event.seconds <= 0:
                rule = f'The annotation for "{event.text}" at {event.onset:g} s has no duration.'
                mend = "In the cohort file, set event_seconds or end_events."
                raise InputError(rule, file=file, mend=mend)
        events = [event for event in events if event.text != self.background]
        for onset, seconds, _ in events:
            labels[during(onset - self.clearance, onset + seconds + self.clearance)] = ""
        if lead := self.lead_up:
            onsets = [
                event.onset for event in events if event.text.casefold() == lead.to.casefold()
            ]
            for onset in onsets:
                end = onset - lead.horizon
                labels[during(end - lead.seconds, end)] = lead.label
            for onset in onsets:
                labels[during(onset - lead.horizon, onset)] = ""
        for onset, seconds, text in events:
            # An event shorter than a tile still gets the tile that holds its middle.
            spare = max(stride - seconds, 0) / 2
            labels[during(onset - spare, onset + seconds + spare)] = text
        return labels
