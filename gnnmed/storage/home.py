"""The private folder of a site or a coordinator: making it, locking it and backing it up."""

import fcntl
import json
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from gnnmed.errors import InputError
from gnnmed.storage.backup import Passphrase, read_backup, write_backup
from gnnmed.storage.database import Database
from gnnmed.storage.files import draft_folder
from gnnmed.terminal.stopping import scratch_folder

_LEAST_FREE = 1 << 30


class Home:
    ROLE: ClassVar[str]
    """The group of commands that uses the folder."""
    NEEDED: ClassVar[tuple[str, ...]]
    """The settings that must be there, as text."""
    _VERSION: ClassVar[int] = 1

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self.settings = self.read_settings(self.folder)

    @classmethod
    def read_settings(cls, folder: Path) -> dict[str, Any]:
        file = folder / f"{cls.ROLE}.json"
        if not file.is_file():
            mend = f"Run `gnnmed {cls.ROLE} init`, or name the folder with --home."
            raise InputError(f"This is not a {cls.ROLE} folder.", file=folder, mend=mend)
        damaged = InputError("The file is damaged.", file=file, mend="Restore a backup.")
        try:
            settings = dict(json.loads(file.read_text("utf-8")))
        except (ValueError, TypeError, RecursionError):
            raise damaged from None
        if settings.get("format") != cls._VERSION:
            raise InputError("Another version of gnnmed wrote it.", file=file, mend="Upgrade.")
        if not all(isinstance(settings.get(key), str) for key in cls.NEEDED):
            raise damaged
        return settings

    @classmethod
    def describe(cls, **settings: Any) -> str:
        """The text of the file that marks a folder as one of these."""
        return json.dumps({**settings, "format": cls._VERSION}, indent=2)

    @classmethod
    @contextmanager
    def making(cls, folder: Path) -> Iterator[Path]:
        """A place to put the files of a new folder. It is no such folder until all are there."""
        folder = folder.expanduser()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (folder / f"{cls.ROLE}.json").exists():
            mend = "Go on using it, or name a new folder with --home."
            raise InputError(f"This is a {cls.ROLE} folder already.", file=folder, mend=mend)
        with draft_folder(folder, blame=folder) as draft:
            if any(entry.name not in ("lost+found", draft.name) for entry in folder.iterdir()):
                raise InputError("The folder is not empty.", file=folder, mend="Name a new one.")
            folder.chmod(0o700)
            yield draft
            for entry in sorted(draft.iterdir(), key=lambda e: e.name == f"{cls.ROLE}.json"):
                entry.rename(folder / entry.name)

    def subfolder(self, *names: str) -> Path:
        folder = self.folder
        for name in names:
            folder /= name
            folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    @contextmanager
    def running(self) -> Iterator[None]:
        """Held by `run`, of which there may be one."""
        with locked(self.folder / "run.lock", seconds=2) as held:
            if not held:
                raise InputError(f"`gnnmed {self.ROLE} run` is running already.", file=self.folder)
            yield

    @property
    def is_running(self) -> bool:
        with locked(self.folder / "run.lock", seconds=0, mode=fcntl.LOCK_SH) as held:
            return not held

    def ailments(self) -> list[str]:
        """What a health check finds in any such folder."""
        free = shutil.disk_usage(self.folder).free
        faults = {
            f"`gnnmed {self.ROLE} run` is not running.": not self.is_running,
            f"The disk has only {free >> 20} MiB free.": free < _LEAST_FREE,
            f"Others can read {self.folder}: run chmod 700.": self.folder.stat().st_mode & 0o077,
        }
        return [fault for fault, found in faults.items() if found]

    def back_up(
        self, out: Path, passphrase: Passphrase, database: Database, patterns: Iterable[str]
    ) -> None:
        """Write an encrypted archive of a database and the files that match `patterns`."""
        if out.exists():
            raise InputError("The file exists.", file=out, mend="Name a new one.")
        with scratch_folder(prefix=".draft-", within=self.folder) as scratch:
            database.copy_to(copy := scratch / database.path.name)
            files = {
                file.relative_to(self.folder).as_posix(): file
                for pattern in (f"{self.ROLE}.json", *patterns)
                for file in sorted(filter(Path.is_file, self.folder.glob(pattern)))
            }
            write_backup(out, {copy.name: copy} | files, passphrase, private=scratch)

    @classmethod
    @contextmanager
    def restoring(cls, backup: Path, passphrase: Passphrase | None, folder: Path) -> Iterator[Path]:
        """As `making`, with a backup's files in place."""
        with cls.making(folder) as draft:
            read_backup(backup, passphrase, draft)
            if not (draft / f"{cls.ROLE}.json").is_file():
                raise InputError(f"This is not from `gnnmed {cls.ROLE} backup`.", file=backup)
            for entry in draft.rglob("*"):
                entry.chmod(0o700 if entry.is_dir() else 0o600)
            yield draft


@contextmanager
def locked(path: Path, *, seconds: float, mode: int = fcntl.LOCK_EX) -> Iterator[bool]:
    """Whether a lock was had within so many seconds. It ends with the block or the process."""
    if not path.exists():
        path.touch(mode=0o600)
    deadline = time.monotonic() + seconds
    with path.open("rb") as stream:
        while not (held := _try(stream, mode)) and time.monotonic() < deadline:
            time.sleep(0.05)
        yield held


def _try(stream: Any, mode: int) -> bool:
    try:
        fcntl.flock(stream, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
