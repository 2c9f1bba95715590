"""The site's durable record of what it approved and what it released."""

import json
import math
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from gnnmed.errors import InputError
from gnnmed.link.codes import Code, Refusal

VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE studies (
    digest TEXT PRIMARY KEY, agreement TEXT NOT NULL, patients TEXT NOT NULL,
    epsilon REAL NOT NULL, delta REAL NOT NULL, open INTEGER NOT NULL DEFAULT 1,
    memory BLOB NOT NULL DEFAULT x''
);
CREATE TABLE releases (
    study TEXT NOT NULL REFERENCES studies, round INTEGER NOT NULL, request BLOB NOT NULL,
    query TEXT NOT NULL, cost REAL NOT NULL, PRIMARY KEY (study, round)
);
CREATE TABLE replies (study TEXT PRIMARY KEY, request BLOB NOT NULL, reply BLOB NOT NULL);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Budget(NamedTuple):
    epsilon: float
    delta: float


class Charge(NamedTuple):
    study: str
    round: int
    request: bytes
    query: str
    cost: float
    allowance: float
    """What all of this query's releases in the study may cost."""


class Ledger:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError("The ledger is missing, so nothing can be released.", file=path)
        self._lock = threading.RLock()
        self._db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        self._db.execute("PRAGMA synchronous = EXTRA")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version != VERSION:
            rule = f"The ledger has format {version}, and this gnnmed reads format {VERSION}."
            raise InputError(rule, file=path, mend="Upgrade gnnmed.")

    @classmethod
    def create(cls, path: Path) -> Self:
        path.touch(mode=0o600, exist_ok=False)
        database = sqlite3.connect(path)
        database.execute("PRAGMA journal_mode = WAL")
        database.executescript(_SCHEMA)
        database.close()
        return cls(path)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db

    def approve(
        self, digest: str, agreement: str, patients: object, cost: Budget, *, lifetime: Budget
    ) -> None:
        """Reserve a study's whole (ε, δ), and fix the patients that it reads."""
        with self._transaction() as db:
            after = [sum(pair) for pair in zip(self.reserved(), cost, strict=True)]
            if any(a > most * (1 + 1e-12) for a, most in zip(after, lifetime, strict=True)):
                raise Refusal(Code.OVER_BUDGET)
            db.execute(
                "INSERT INTO studies (digest, agreement, patients, epsilon, delta) "
                "VALUES (?, ?, ?, ?, ?)",
                (digest, agreement, json.dumps(patients), *cost),
            )

    def end(self, digest: str) -> None:
        with self._transaction() as db:
            db.execute("UPDATE studies SET open = 0 WHERE digest = ?", (digest,))

    def reserved(self) -> Budget:
        """The sum over all studies, but for those that ended without a release."""
        with self._lock:
            return Budget(
                *self._db.execute(
                    "SELECT total(epsilon), total(delta) FROM studies "
                    "WHERE open OR digest IN (SELECT study FROM releases)"
                ).fetchone()
            )

    def _of_open_study(self, digest: str, columns: str) -> tuple:
        with self._lock:
            sql = f"SELECT {columns} FROM studies WHERE digest = ? AND open"
            row = self._db.execute(sql, (digest,)).fetchone()
        if row is None:
            raise Refusal(Code.NOT_APPROVED)
        return row

    def require_open(self, digest: str) -> None:
        self._of_open_study(digest, "1")

    def approval(self, digest: str) -> tuple[str, list]:
        agreement, patients = self._of_open_study(digest, "agreement, patients")
        return agreement, json.loads(patients)

    def memory(self, digest: str) -> bytes:
        return self._of_open_study(digest, "memory")[0]

    def costs(self, digest: str) -> dict[str, float]:
        """What a study has spent, in μ², by query."""
        with self._lock:
            sql = "SELECT query, total(cost) FROM releases WHERE study = ? GROUP BY query"
            return dict(self._db.execute(sql, (digest,)).fetchall())

    def check(self, charge: Charge) -> bytes | None:
        """Refuse a release that may not be made. If it repeats the last one, give that reply."""
        with self._lock:
            self.require_open(charge.study)
            stored = self._db.execute(
                "SELECT reply FROM replies WHERE study = ? AND request = ?",
                (charge.study, charge.request),
            ).fetchone()
            if stored:
                return stored[0]
            sql = "SELECT 1 FROM releases WHERE study = ? AND round >= ?"
            if self._db.execute(sql, (charge.study, charge.round)).fetchone():
                raise Refusal(Code.REPLAYED)
            spent = self.costs(charge.study).get(charge.query, 0.0) + charge.cost
            if spent > charge.allowance and not math.isclose(spent, charge.allowance):
                raise Refusal(Code.OVER_BUDGET)
            return None

    def record(self, charge: Charge, reply: bytes, memory: bytes | None = None) -> bytes:
        """Put a release on disk, and give the only reply that may ever be sent for it."""
        with self._transaction() as db:
            if (earlier := self.check(charge)) is not None:
                return earlier
            db.execute("INSERT INTO releases VALUES (?, ?, ?, ?, ?)", charge[:5])
            db.execute(
                "REPLACE INTO replies VALUES (?, ?, ?)", (charge.study, charge.request, reply)
            )
            if memory is not None:
                db.execute("UPDATE studies SET memory = ? WHERE digest = ?", (memory, charge.study))
        return reply
