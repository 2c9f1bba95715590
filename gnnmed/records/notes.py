"""Findings that do not stop a record from being used, such as an empty region.

Readers and builders call `note`; whoever runs them collects. Notes stay at the site.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from gnnmed.errors import InputError

_notes: ContextVar[list[InputError]] = ContextVar("notes")


def note(rule: str, *, file: Path | None = None, place: str = "", mend: str = "") -> None:
    _notes.get([]).append(InputError(rule, file=file, place=place, mend=mend))


@contextmanager
def collected_notes() -> Iterator[list[InputError]]:
    """The notes that this thread makes within the block."""
    notes: list[InputError] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)
