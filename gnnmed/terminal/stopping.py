"""Ctrl-C, SIGTERM or a closed terminal ends a command without leaving anything behind."""

import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE = 5.0
"""Seconds for tidying up, in which another Ctrl-C is ignored."""


@contextmanager
def _handled_by(handler: Callable[[int], None]) -> Iterator[None]:
    """Only the main thread hears signals, and one that is ignored, as under nohup, stays so."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _STOPS:
                if (earlier := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, number, earlier)
                    signal.signal(number, lambda number, _: handler(number))
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A stop waits for the end of the block, which must therefore be short."""
    heard: list[int] = []
    try:
        with _handled_by(heard.append):
            yield
    finally:
        if heard:
            signal.raise_signal(heard[0])


@contextmanager
def stoppable() -> Iterator[None]:
    """For a whole command. Its temporary files lie in one folder, which goes however it ends."""
    heard: dict[int, float] = {}

    def stop(number: int) -> None:
        if not heard or time.monotonic() > max(heard.values()) + _GRACE:
            heard[number] = time.monotonic()
            raise KeyboardInterrupt

    try:
        with _handled_by(stop), scratch_folder(prefix="gnnmed-") as folder:
            earlier, tempfile.tempdir = tempfile.tempdir, str(folder)
            try:
                yield
            finally:
                tempfile.tempdir = earlier
    finally:
        if heard:  # A library may have turned the interruption into an error of its own.
            raise SystemExit(128 + next(iter(heard)))


@contextmanager
def scratch_folder(*, prefix: str, within: Path | None = None) -> Iterator[Path]:
    """A private folder whose making and removal cannot be cut short."""
    with ExitStack() as stack:
        with uninterrupted():
            folder = Path(tempfile.mkdtemp(prefix=prefix, dir=within))
            stack.callback(_remove, folder)
        yield folder


def _remove(folder: Path) -> None:
    """It is renamed first, so that a thread that is still at work can add no file."""
    with uninterrupted():
        shutil.rmtree(folder.rename(folder.with_name(f"{folder.name}.over")))
