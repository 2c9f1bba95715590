"""How a site's words for a recording's annotations map to a study's labels."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from pydantic import ConfigDict, Field

from gnnmed.errors import InputError
from gnnmed.options import Options


class Event(NamedTuple):
    onset: float
    """Seconds from the start of the recording."""
    seconds: float
    text: str

    @property
    def bad(self) -> bool:
        """Whether it marks a stretch not to use, by MNE's convention."""
        return self.text.casefold().startswith("bad")


class EventReading(Options):
    """Texts are matched without regard to case, and may have the wildcards * and ?."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    events: dict[str, str] = {}
    """The study's label for each of the site's annotations."""
    ignore_events: list[str] = []
    end_events: list[str] = []
    """Annotations that end the one before, such as "seizure end"."""
    event_seconds: float | None = Field(None, gt=0)
    """How long an annotation lasts if it does not say."""

    def labelled(self, events: list[Event], file: Path) -> list[Event]:
        """The events with the study's labels. One that the cohort does not name is an error."""
        found: list[Event] = []
        unknown = set()
        for event in sorted(events):
            exact = [key for key in self.events if key.casefold() == event.text.casefold().strip()]
            labels = {self.events[key] for key in exact or _matching(event.text, self.events)}
            if not exact and _matching(event.text, self.end_events):
                if not found or found[-1].seconds:
                    rule = f'"{event.text}" at {event.onset:g} s ends nothing.'
                    raise InputError(rule, file=file, mend="Add the annotation of its start.")
                found[-1] = found[-1]._replace(seconds=event.onset - found[-1].onset)
            elif len(labels) > 1:
                rule = f'The annotation "{event.text}" matches several labels: {sorted(labels)}.'
                raise InputError(rule, file=file, mend="Narrow the patterns under events.")
            elif labels:
                found.append(event._replace(text=labels.pop()))
            elif not event.bad and not _matching(event.text, self.ignore_events):
                unknown.add(event.text)
        if unknown:
            listed = ", ".join(f'"{text}"' for text in sorted(unknown)[:20])
            mend = "In the cohort file, map each under events or list it in ignore_events."
            raise InputError(f"These annotations are not mapped: {listed}.", file=file, mend=mend)
        return [event._replace(seconds=event.seconds or self.event_seconds or 0) for event in found]


def _matching(text: str, patterns: list[str] | dict[str, str]) -> list[str]:
    return [each for each in patterns if fnmatchcase(text.casefold().strip(), each.casefold())]
