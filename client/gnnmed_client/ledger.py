"""The site's durable record of what it approved and what it released.

Every change appends to the audit log in the same transaction, so the two cannot drift apart.
"""

import hashlib
import hmac
import json
import math
import secrets
import sqlite3
import time
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from gnnmed.link.codes import Code, Refusal
from gnnmed.readers.cells import fold
from gnnmed.splits import row_digest
from gnnmed.terminal.console import moment
from gnnmed_client import audit
from gnnmed_client.audit import Head, Totals, amount
from gnnmed_client.budget import Budget
from gnnmed_client.logbook import Logbook

_CHARGED = "(state = 'open' OR spent)"


class Approval(NamedTuple):
    study: str
    name: str
    agreement: str
    cost: Budget
    mechanism: str
    by: str = ""
    ethics: str = ""
    expires: float = math.inf
    by_patient: bool = False
    """Whether the cost falls on the study's own patients only, or on everyone at the site."""


class Charge(NamedTuple):
    study: str
    round: int
    request: bytes
    query: str
    cost: float
    allowance: float
    """What all of this query's releases in the study may cost."""
    revision: int = 0
    """Of the study's records, when the reply was computed."""


class Stale(Exception):
    """A patient withdrew while a reply was being computed. It must be computed again."""


class Ledger(Logbook):
    TITLE, VERSION = "ledger", 1
    SCHEMA = """
    CREATE TABLE site (identity TEXT NOT NULL, salt BLOB NOT NULL, lost_withdrawals INTEGER);
    CREATE TABLE studies (
        digest TEXT PRIMARY KEY, name TEXT NOT NULL, state TEXT NOT NULL,
        epsilon REAL NOT NULL DEFAULT 0, delta REAL NOT NULL DEFAULT 0,
        spent INTEGER NOT NULL DEFAULT 0, by_patient INTEGER NOT NULL DEFAULT 0,
        revision INTEGER NOT NULL DEFAULT 0, expires REAL, mechanism TEXT
    );
    CREATE TABLE agreements (study TEXT PRIMARY KEY, text TEXT NOT NULL);
    CREATE TABLE records (
        study TEXT NOT NULL, pseudonym BLOB NOT NULL,
        id TEXT NOT NULL, site TEXT NOT NULL, file TEXT NOT NULL, nbytes INTEGER NOT NULL
    );
    CREATE TABLE withdrawn (pseudonym BLOB PRIMARY KEY, entry INTEGER NOT NULL);
    CREATE TABLE releases (
        study TEXT NOT NULL, round INTEGER NOT NULL, request BLOB NOT NULL,
        query TEXT NOT NULL, cost REAL NOT NULL, PRIMARY KEY (study, round)
    );
    CREATE TABLE replies (study TEXT PRIMARY KEY, request BLOB NOT NULL, reply BLOB NOT NULL);
    CREATE TABLE memories (study TEXT PRIMARY KEY, memory BLOB NOT NULL);
    CREATE TABLE log (number INTEGER PRIMARY KEY, line TEXT NOT NULL);
    CREATE TABLE lost_heads (hash TEXT PRIMARY KEY);
    """

    def __init__(self, path: Path, db: sqlite3.Connection | None = None) -> None:
        super().__init__(path, db)
        self._salt: bytes = self.value("SELECT salt FROM site")

    @staticmethod
    def furnish(db: sqlite3.Connection) -> None:
        row = secrets.token_hex(16), secrets.token_bytes(32)
        db.execute("INSERT INTO site VALUES (?, ?, 0)", row)

    @property
    def identity(self) -> str:
        """New after every loss of entries, so that no earlier study can be approved again."""
        return self.value("SELECT identity FROM site")

    def pseudonym(self, patient: str) -> bytes:
        """The same in a later export of the cohort, which may respell an id or move a row."""
        return hmac.digest(self._salt, (row_digest(patient) or fold(patient)).encode(), "sha256")

    # Lost entries

    def head(self) -> Head:
        with self.snapshot():
            (gross,) = self.rows("SELECT total(epsilon), total(delta) FROM studies")
            withdrawals = self.value("SELECT count(*) FROM withdrawn") + self.lost_withdrawals
            return Head(*self._last(), gross[0], gross[1], withdrawals)

    def reaches(self, head: Head) -> bool:
        """Whether the chain passes through `head`, or has already made up for losing it."""
        line = self.value("SELECT line FROM log WHERE number = ?", head.number)
        return head.hash == (audit.hash_of(line) if line else "") or bool(
            self.rows("SELECT 1 FROM lost_heads WHERE hash = ?", head.hash)
        )

    def recover(self, why: str, heads: Sequence[Head] = ()) -> None:
        """Make up for lost entries: end all studies, refund none, and charge what `heads` show."""
        with self.change() as db:
            own, lost = self.head(), [head for head in heads if not self.reaches(head)]
            _, _, *most = zip(own, *lost, strict=True)
            epsilon, delta, withdrawals = (
                max(values) - values[0] if max(values) > values[0] else 0 for values in most
            )
            ended = [row[0] for row in db.execute("SELECT digest FROM studies WHERE state='open'")]
            db.execute("UPDATE studies SET state = 'ended', spent = 1 WHERE state = 'open'")
            db.execute("DELETE FROM replies")
            db.execute(
                "UPDATE site SET identity = ?, lost_withdrawals = lost_withdrawals + ?",
                (secrets.token_hex(16), withdrawals),
            )
            db.executemany("REPLACE INTO lost_heads VALUES (?)", [(head.hash,) for head in lost])
            number = self._append(
                "recovered",
                why=why,
                ended=ended,
                epsilon=amount(epsilon),
                delta=delta,
                lost_withdrawals=withdrawals,
                lost_heads=[head.hash for head in lost],
            )
            db.execute(
                "INSERT INTO studies (digest, name, state, epsilon, delta, spent) "
                "VALUES (?, 'approvals lost with the ledger', 'lost', ?, ?, 1)",
                (f"entry {number}", epsilon, delta),
            )

    # Budgets

    def reserved(self, *, shared_only: bool = False) -> Budget:
        """The sum over all studies, but for those that ended without a release."""
        sql = f"SELECT total(epsilon), total(delta) FROM studies WHERE {_CHARGED}"
        return Budget(*self.rows(sql + " AND NOT by_patient" * shared_only)[0])

    def reserved_by_patient(self) -> dict[bytes, Budget]:
        """By pseudonym, from the studies that are charged to their own patients only."""
        rows = self.rows(
            "SELECT pseudonym, total(epsilon), total(delta) FROM records JOIN studies "
            f"ON study = digest WHERE {_CHARGED} AND by_patient GROUP BY pseudonym"
        )
        return {pseudonym: Budget(*cost) for pseudonym, *cost in rows}

    def spender(self, *, by_patient: bool) -> Callable[..., Budget]:
        """Gives what has been reserved from the person with some ids, or from a newcomer."""
        shared = self.reserved(shared_only=by_patient)
        own = self.reserved_by_patient() if by_patient else {}
        return lambda *ids: reduce(
            Budget.plus,
            (own.get(key, Budget(0, 0)) for key in set(map(self.pseudonym, ids))),
            shared,
        )

    def most_reserved(self, ids: Sequence[str], *, by_patient: bool) -> Budget:
        """From whichever of these patients has spent most. With none, from a newcomer."""
        spent = self.spender(by_patient=by_patient)
        return Budget.largest([spent(), *map(spent, ids if by_patient else ())])

    def costs(self, digest: str) -> dict[str, float]:
        """What a study has spent, in μ², by query."""
        sql = "SELECT query, total(cost) FROM releases WHERE study = ? GROUP BY query"
        return dict(self.rows(sql, digest))

    def totals(self) -> Totals:
        studies = self.rows("SELECT DISTINCT study FROM releases")
        return Totals(*self.reserved(), {digest: self.costs(digest) for (digest,) in studies})

    # Studies

    def approve(
        self,
        approval: Approval,
        patients: Sequence[tuple[str, str, str, int]],
        *,
        lifetime: Budget,
        **facts: Any,
    ) -> None:
        """Reserve a study's whole (ε, δ), and fix its patients: id, site, file and size."""
        digest, name, text, cost, mechanism, by, ethics, expires, by_patient = approval
        with self.change() as db:
            if self.state(digest) not in (None, "rejected"):
                raise Refusal(Code.REPLAYED)
            ids = [patient[0] for patient in patients]
            if not self.most_reserved(ids, by_patient=by_patient).plus(cost).within(lifetime):
                raise Refusal(Code.OVER_BUDGET)
            if any(map(self.has_withdrawn, ids)):
                raise Stale
            db.execute(
                "REPLACE INTO studies VALUES (?, ?, 'open', ?, ?, 0, ?, 0, ?, ?)",
                (digest, name, *cost, by_patient, expires, mechanism),
            )
            db.execute("INSERT INTO agreements VALUES (?, ?)", (digest, text))
            db.executemany(
                "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)",
                [(digest, self.pseudonym(patient[0]), *patient) for patient in patients],
            )
            self._append(
                "approved",
                study=digest,
                name=name,
                epsilon=amount(cost.epsilon),
                delta=cost.delta,
                by=by,
                ethics=ethics,
                expires=moment(expires),
                by_patient=by_patient,
                mechanism=mechanism,
                **facts,
            )

    def approve_again(self, digest: str, mechanism: str, by: str, ethics: str) -> None:
        """Let an open study go on under new code. Its budget and records stay as they are."""
        with self.change() as db:
            self.require_open(digest)
            db.execute("UPDATE studies SET mechanism = ? WHERE digest = ?", (mechanism, digest))
            self._append("approved again", study=digest, by=by, ethics=ethics, mechanism=mechanism)

    def reject(self, digest: str, name: str, why: str) -> None:
        """Turn down a study that was never approved."""
        with self.change() as db:
            sql = "INSERT OR IGNORE INTO studies (digest, name, state) VALUES (?, ?, 'rejected')"
            if db.execute(sql, (digest, name)).rowcount:
                self._append("rejected", study=digest, name=name, why=why)

    def end(self, digest: str, why: str = "") -> None:
        with self.change() as db:
            sql = "UPDATE studies SET state = 'ended' WHERE digest = ? AND state = 'open'"
            if db.execute(sql, (digest,)).rowcount:
                db.execute("DELETE FROM replies WHERE study = ?", (digest,))
                self._append("ended", study=digest, why=why)

    def studies(self) -> dict[str, dict[str, Any]]:
        rounds = "(SELECT count(*) FROM releases WHERE study = digest) AS releases"
        rows = self.dicts(f"SELECT *, {_CHARGED} AS charged, {rounds} FROM studies")
        return {row["digest"]: row for row in rows}

    def state(self, digest: str) -> str | None:
        return self.value("SELECT state FROM studies WHERE digest = ?", digest)

    def revision(self, digest: str) -> int | None:
        """Of a study's records: each withdrawal raises it. None unless the study is open."""
        sql = "SELECT revision FROM studies WHERE digest = ? AND state = 'open' AND expires > ?"
        return self.value(sql, digest, time.time())

    def require_open(self, digest: str) -> int:
        if (revision := self.revision(digest)) is None:
            raise Refusal(Code.NOT_APPROVED)
        return revision

    def mechanism(self, digest: str) -> str:
        return self.value("SELECT mechanism FROM studies WHERE digest = ?", digest)

    def agreement(self, digest: str) -> str:
        return self.value("SELECT text FROM agreements WHERE study = ?", digest)

    def patients(self, digest: str) -> list[tuple]:
        sql = "SELECT id, site, file, nbytes FROM records WHERE study = ? ORDER BY rowid"
        return self.rows(sql, digest)

    def memory(self, digest: str) -> bytes:
        return self.value("SELECT memory FROM memories WHERE study = ?", digest) or b""

    # Withdrawals

    @property
    def lost_withdrawals(self) -> int:
        """Made after the backup that this ledger came from, and not yet entered again."""
        return self.value("SELECT lost_withdrawals FROM site")

    def has_withdrawn(self, patient: str) -> bool:
        sql = "SELECT 1 FROM withdrawn WHERE pseudonym = ?"
        return bool(self.rows(sql, self.pseudonym(patient)))

    def studies_of(self, patient: str) -> list[str]:
        sql = "SELECT study FROM records WHERE pseudonym = ?"
        return [study for (study,) in self.rows(sql, self.pseudonym(patient))]

    def withdraw(self, ids: Sequence[str], *, again: bool = False) -> audit.Entry:
        """Take a person out for good. Gives the log's entry, which is the same if asked twice."""
        with self.change() as db:
            if new := {(self.pseudonym(name),) for name in ids if not self.has_withdrawn(name)}:
                studies = self.studies()
                held = {s: studies[s]["releases"] for name in ids for s in self.studies_of(name)}
                number = self._append("withdrew a patient", studies=held)
                db.executemany("DELETE FROM records WHERE pseudonym = ?", new)
                db.executemany(f"INSERT INTO withdrawn VALUES (?, {number})", new)
                sql = "UPDATE studies SET revision = revision + 1 WHERE digest = ?"
                db.executemany(sql, [(study,) for study in held])
                sql = "UPDATE site SET lost_withdrawals = max(lost_withdrawals - ?, 0)"
                db.execute(sql, (len(new) * again,))
            sql = "SELECT line FROM withdrawn JOIN log ON entry = number WHERE pseudonym = ?"
            entries = [json.loads(self.value(sql, self.pseudonym(name))) for name in ids]
            return max(entries, key=lambda entry: entry["number"])

    # Releases

    def check(self, charge: Charge) -> bytes | None:
        """Refuse a release that may not be made. If it repeats the last one, give that reply."""
        self.require_open(charge.study)
        sql = "SELECT reply FROM replies WHERE study = ? AND request = ?"
        if (stored := self.value(sql, charge.study, charge.request)) is not None:
            return stored
        if self.rows("SELECT 1 FROM releases WHERE study = ? AND round >= ?", *charge[:2]):
            raise Refusal(Code.REPLAYED)
        spent = self.costs(charge.study).get(charge.query, 0.0) + charge.cost
        if spent > charge.allowance and not math.isclose(spent, charge.allowance):
            raise Refusal(Code.OVER_BUDGET)
        return None

    def record(
        self, charge: Charge, reply: bytes, memory: bytes | None = None, **facts: Any
    ) -> bytes:
        """Put a release on disk, and give the only reply that may ever be sent for it."""
        with self.change() as db:
            if (earlier := self.check(charge)) is not None:
                return earlier
            if self.require_open(charge.study) != charge.revision:
                raise Stale
            db.execute("INSERT INTO releases VALUES (?, ?, ?, ?, ?)", charge[:5])
            db.execute("UPDATE studies SET spent = 1 WHERE digest = ?", (charge.study,))
            db.execute(
                "REPLACE INTO replies VALUES (?, ?, ?)", (charge.study, charge.request, reply)
            )
            if memory is not None:
                db.execute("REPLACE INTO memories VALUES (?, ?)", (charge.study, memory))
            self._append(
                "released",
                study=charge.study,
                round=charge.round,
                query=charge.query,
                cost=charge.cost,
                **facts,
                bytes=len(reply),
                request=charge.request.hex(),
                reply=hashlib.sha256(reply).hexdigest(),
            )
        return reply
