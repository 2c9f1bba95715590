"""The coordinator's record of sites, certificates and studies.

The operator's commands write here and `server run` reads: that is all the management interface
there is, so whoever cannot write to the folder cannot manage studies.
"""

import json
import logging
import time
from typing import Any

from gnnmed.link import wire
from gnnmed.storage.database import Database
from gnnmed.terminal.console import plain

log = logging.getLogger("gnnmed.coordinator")

_LIVE = "state IN ('offered', 'running', 'waiting')"


class Denied(Exception):
    """A caller whose certificate is not, or is no longer, good for the call."""


class Register(Database):
    TITLE, VERSION = "register", 1
    SCHEMA = """
    CREATE TABLE sites (
        name TEXT PRIMARY KEY, audit_key TEXT NOT NULL, mask_key TEXT, ledger TEXT, version TEXT,
        revoked INTEGER NOT NULL DEFAULT 0, connected INTEGER NOT NULL DEFAULT 0, seen REAL,
        owed_epsilon REAL NOT NULL DEFAULT 0, owed_delta REAL NOT NULL DEFAULT 0,
        head TEXT NOT NULL DEFAULT ''
    );
    CREATE TABLE certificates (
        fingerprint TEXT PRIMARY KEY, site TEXT NOT NULL, kind TEXT NOT NULL,
        expires REAL NOT NULL, void TEXT
    );
    CREATE TABLE studies (
        digest TEXT PRIMARY KEY, name TEXT NOT NULL, epsilon REAL, delta REAL,
        quorum INTEGER NOT NULL, files TEXT NOT NULL, submitted REAL NOT NULL,
        held INTEGER NOT NULL, elsewhere INTEGER NOT NULL,
        state TEXT NOT NULL DEFAULT 'offered', round INTEGER NOT NULL DEFAULT 0,
        detail TEXT NOT NULL DEFAULT ''
    );
    CREATE TABLE seats (
        study TEXT NOT NULL, site TEXT NOT NULL, stance TEXT NOT NULL DEFAULT 'undecided',
        PRIMARY KEY (study, site)
    );
    CREATE TABLE events (number INTEGER PRIMARY KEY, time REAL NOT NULL, text TEXT NOT NULL);
    """

    def note(self, text: str) -> None:
        """Log an event, unless it repeats one of the last minute."""
        text, now = plain(text), time.time()
        recent = "SELECT * FROM events ORDER BY number DESC LIMIT 50"
        if not self.rows(f"SELECT 1 FROM ({recent}) WHERE text = ? AND time > ?", text, now - 60):
            self.rows("INSERT INTO events (time, text) VALUES (?, ?)", now, text)
            log.info("%s", text)

    # Sites

    def sites(self) -> dict[str, dict[str, Any]]:
        expires = (
            "SELECT max(expires) FROM certificates "
            "WHERE site = name AND kind = 'certificate' AND void IS NULL"
        )
        rows = self.dicts(f"SELECT *, ({expires}) AS expires FROM sites ORDER BY name")
        return {row["name"]: row for row in rows}

    def certify(self, fingerprint: str, site: str, kind: str, expires: float) -> None:
        sql = "INSERT INTO certificates VALUES (?, ?, ?, ?, NULL)"
        self.rows(sql, fingerprint, site, kind, expires)

    def void(self, site: str, why: str, *, kind: str = "%") -> None:
        sql = "UPDATE certificates SET void = ? WHERE site = ? AND kind LIKE ? AND void IS NULL"
        self.rows(sql, why, site, kind)

    def admit(self, fingerprint: str, *, invited: bool = False) -> tuple[str, str]:
        """The site that holds a certificate, and the certificate's kind."""
        sql = "SELECT site, kind, expires, void FROM certificates WHERE fingerprint = ?"
        mend = "Ask the coordinator's operator for a new invitation."
        if not (rows := self.rows(sql, fingerprint)):
            raise Denied(f"The certificate {fingerprint[:16]} is unknown. {mend}")
        site, kind, expires, void = rows[0]
        if fault := void or ("has expired" if expires < time.time() else None):
            raise Denied(f"The {kind} of {site} {fault}. {mend}")
        if kind == "invitation" and not invited:
            raise Denied(f"The invitation of {site} is good only for `gnnmed site join`.")
        return site, kind

    def seat(self, site: str, audit_key: str) -> tuple[float, float]:
        """Let a site in, or in again. Gives what its earlier, lost ledgers had approved."""
        self.rows("INSERT OR IGNORE INTO sites (name, audit_key) VALUES (?, ?)", site, audit_key)
        self.rows(
            "UPDATE sites SET audit_key = ?2, head = '', (owed_epsilon, owed_delta) = ("
            "  SELECT total(coalesce(epsilon, 9e999)), total(delta) FROM studies JOIN seats"
            "  ON study = digest WHERE site = ?1 AND stance IN ('approved', 'ended') AND round"
            ") WHERE name = ?1 AND audit_key != ?2",
            site,
            audit_key,
        )
        self.rows("UPDATE sites SET revoked = 0 WHERE name = ?", site)
        return self.rows("SELECT owed_epsilon, owed_delta FROM sites WHERE name = ?", site)[0]

    def hear(self, site: str, standing: wire.Standing) -> wire.News:
        with self.transaction() as db:
            db.execute(
                "UPDATE sites SET mask_key = ?, ledger = ?, version = ?, seen = ? WHERE name = ?",
                (standing.mask_key, standing.ledger, standing.version, time.time(), site),
            )
            offers = []
            for study in self.studies(site).values():
                digest, stance = study["digest"], standing.stances.get(study["digest"])
                if stance and self._take(stance, digest, site) and study["state"] not in wire.OVER:
                    self.note(f"{site} has {stance} {study['name']} ({digest[:12]}).")
                files = json.loads(study["files"])
                offers.append(wire.Offer.model_validate(study | {"study": digest, "files": files}))
            return wire.News(head=self.head(site), offers=offers)

    def _take(self, stance: wire.Stance, digest: str, site: str) -> bool:
        """Whether the stance is new. A site that lost its ledger cannot undo having approved."""
        seat = "WHERE study = ? AND site = ?"
        before = self.value(f"SELECT stance FROM seats {seat}", digest, site)
        if stance == "rejected" and before in ("approved", "ended"):
            stance = "ended"
        if stance != before:
            self.rows(f"UPDATE seats SET stance = ? {seat}", stance, digest, site)
        return stance != before

    def head(self, site: str) -> str:
        return self.value("SELECT head FROM sites WHERE name = ?", site)

    def lodge(self, site: str, head: str) -> None:
        self.rows("UPDATE sites SET head = ?, seen = ? WHERE name = ?", head, time.time(), site)

    def connect(self, site: str, connected: bool) -> None:
        self.rows("UPDATE sites SET connected = ? WHERE name = ?", connected, site)

    # Studies

    def studies(self, site: str | None = None, *, live: bool = False) -> dict[str, dict[str, Any]]:
        """All of them, or those with `site` on the roster; the oldest first."""
        rows = self.dicts(
            "SELECT *, (SELECT count(*) FROM seats WHERE study = digest) AS sites FROM studies "
            "WHERE (?1 IS NULL OR digest IN (SELECT study FROM seats WHERE site = ?1)) "
            f"{f'AND {_LIVE}' if live else ''} ORDER BY submitted",
            site,
        )
        return {row["digest"]: row for row in rows}

    def roster(self, digest: str) -> list[dict[str, Any]]:
        return self.dicts(
            "SELECT site, stance, connected, revoked FROM seats JOIN sites ON site = name "
            "WHERE study = ? ORDER BY site",
            digest,
        )

    def move(self, digest: str, state: wire.State, detail: str = "", number: int = 0) -> bool:
        """Change the state of a study that is not over, and say whether it was not."""
        with self.transaction() as db:
            before = self.rows(
                f"SELECT name, state FROM studies WHERE digest = ? AND {_LIVE}", digest
            )
            if before:
                db.execute(
                    "UPDATE studies SET state = ?, detail = ?, round = max(round, ?) "
                    "WHERE digest = ?",
                    (state, detail, number, digest),
                )
                if before[0][1] != state:
                    self.note(f"{before[0][0]} ({digest[:12]}): {state}. {detail}".strip())
        return bool(before)
