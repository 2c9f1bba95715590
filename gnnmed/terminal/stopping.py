"""Ctrl-C, SIGTERM or a closed terminal ends a command without leaving anything behind."""

import fcntl
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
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
        with _handled_by(stop), scratch_folder() as folder:
            earlier, tempfile.tempdir = tempfile.tempdir, str(folder)
            try:
                yield
            finally:
                tempfile.tempdir = earlier
    finally:
        if heard:  # A library may have turned the interruption into an error of its own.
            raise SystemExit(128 + next(iter(heard)))


@contextmanager
def scratch_folder(*, prefix: str = "gnnmed-", within: Path | None = None) -> Iterator[Path]:
    """A private folder whose making and removal cannot be cut short.

    It is locked while in use, so that one left by a killed process is known, and removed here.
    Other machines that share the disk cannot see the lock, so the name says whose it is.
    """
    prefix += f"{zlib.crc32(socket.gethostname().encode()):08x}-"
    with ExitStack() as stack:
        with uninterrupted():
            folder = Path(tempfile.mkdtemp(prefix=prefix, dir=within))
            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            stack.callback(_remove, folder)
            with suppress(OSError):  # A disk without locks. Nothing on it is taken for abandoned.
                fcntl.flock(handle, fcntl.LOCK_EX)
        for other in folder.parent.glob(f"{prefix}*"):
            if other != folder:
                _remove_if_abandoned(other)
        yield folder


def _remove_if_abandoned(folder: Path) -> None:
    """An empty one may be new, and not locked yet."""
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, handle := os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW))
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(handle).st_uid == os.getuid() and any(folder.iterdir()):
            shutil.rmtree(folder)


def _remove(folder: Path) -> None:
    """It is renamed first, so that a thread that is still at work can add no file."""
    with uninterrupted():
        if folder.exists():  # It may have gone with a folder around it.
            shutil.rmtree(folder.rename(folder.with_name(f"{folder.name}.over")))
