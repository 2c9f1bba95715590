"""A private, versioned SQLite file that threads and processes may share."""

import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

from gnnmed.errors import InputError

_SPARE_BYTES = 16 << 20


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)


class Database:
    TITLE: ClassVar[str]
    VERSION: ClassVar[int]
    SCHEMA: ClassVar[str]

    def __init__(self, path: Path, db: sqlite3.Connection | None = None) -> None:
        mend = "Restore the folder from a backup."
        if db is None and not path.is_file():
            raise InputError(f"The {self.TITLE} is missing.", file=path, mend=mend)
        self.path, self._lock = path, threading.RLock()
        self._db = db or _connect(path)
        try:
            self._db.execute("PRAGMA synchronous = EXTRA")
            self._db.execute("PRAGMA fullfsync = ON")  # On macOS, fsync stops at the disk's cache.
            self._db.execute("PRAGMA secure_delete = FAST")
            version = self.value("PRAGMA user_version")
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            version = 0
        if not version:
            raise InputError(f"The {self.TITLE} is damaged.", file=path, mend=mend)
        if version != self.VERSION:
            rule = f"The {self.TITLE} has format {version}, and this gnnmed reads {self.VERSION}."
            raise InputError(rule, file=path, mend="Upgrade gnnmed.")

    @classmethod
    def create(cls, path: Path, *, throwaway: bool = False) -> Self:
        """A `throwaway` one is in memory, so that a thousand simulated sites need no open file."""
        if throwaway:
            return cls(path, cls._furnished(_connect(":memory:")))
        path.touch(mode=0o600, exist_ok=False)
        with closing(_connect(path)) as db:
            db.execute("PRAGMA journal_mode = WAL")
            cls._furnished(db)
        return cls(path)

    @classmethod
    def _furnished(cls, db: sqlite3.Connection) -> sqlite3.Connection:
        db.executescript(f"BEGIN; {cls.SCHEMA} PRAGMA user_version = {cls.VERSION};")
        cls.furnish(db)
        db.execute("COMMIT")
        return db

    @staticmethod
    def furnish(db: sqlite3.Connection) -> None:
        """Write the first rows of a new database."""

    def close(self) -> None:
        self._db.close()

    @property
    def in_transaction(self) -> bool:
        with self._lock:
            return self._db.in_transaction

    def transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        """Shuts out every other writer. All of it is on disk when the block ends, or none."""
        return self._begin("IMMEDIATE")

    def snapshot(self) -> AbstractContextManager[sqlite3.Connection]:
        """Reads that all see one state."""
        return self._begin("DEFERRED")

    @contextmanager
    def _begin(self, mode: str) -> Iterator[sqlite3.Connection]:
        with self._lock:
            if self._db.in_transaction:
                yield self._db
                return
            with self._db:
                self._db.execute(f"BEGIN {mode}")
                yield self._db

    def rows(self, sql: str, *values: object) -> list[Any]:
        with self._lock:
            return self._db.execute(sql, values).fetchall()

    def dicts(self, sql: str, *values: object) -> list[dict[str, Any]]:
        with self._lock:
            cursor = self._db.execute(sql, values)
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]

    def value(self, sql: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, *values)
        return rows[0][0] if rows else None

    def require_room(self, size: int) -> None:
        """Raise unless a row of `size` bytes could be written now."""
        if shutil.disk_usage(self.path.parent).free < 3 * size + _SPARE_BYTES:
            raise OSError(f"The disk that holds {self.path} is full.")

    def scrub(self) -> None:
        """Leave no trace of deleted rows in the database's files."""
        self.rows("VACUUM")
        if self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            raise OSError(f"{self.path} is in use, and could not be scrubbed. Try again.")

    def copy_to(self, path: Path) -> None:
        """A consistent copy, however busy the database is."""
        path.touch(mode=0o600, exist_ok=False)
        with self._lock, closing(sqlite3.connect(path)) as copy:
            self._db.backup(copy)
