"""Progress bars for long work, drawn only on a terminal."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

_console = Console(stderr=True)


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    yield from track(
        items,
        description,
        total,
        console=_console,
        transient=True,
        disable=not _console.is_terminal,
    )
