"""The audit log as a database keeps it: a table `log` of the lines that `audit` describes."""

import json
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gnnmed.errors import InputError
from gnnmed.storage.database import Database
from gnnmed_client import audit
from gnnmed_client.audit import Head

_RECENT = 50
"""A refusal that repeats one of so many last entries is not logged again."""


class Logbook(Database, ABC):
    witness: Callable[[Head], None] | None = None
    """Told the new head after every change."""

    @abstractmethod
    def head(self) -> Head: ...

    @contextmanager
    def change(self) -> Iterator[sqlite3.Connection]:
        """A transaction whose new head is witnessed, once it is on disk."""
        with self.transaction() as db:
            yield db
        if self.witness and not self.in_transaction:
            self.witness(self.head())

    def _last(self) -> tuple[int, str]:
        last = self.rows("SELECT number, line FROM log ORDER BY number DESC LIMIT 1")
        return (last[0][0], audit.hash_of(last[0][1])) if last else (0, "")

    def _append(self, event: str, **facts: Any) -> int:
        number, previous = self._last()
        line = audit.line(number + 1, previous, event, facts)
        self.rows("INSERT INTO log VALUES (?, ?)", number + 1, line)
        return number + 1

    def note(self, event: str, **facts: Any) -> None:
        """Log something that costs no budget."""
        with self.change():
            self._append(event, **facts)

    def refused(self, **facts: Any) -> bool:
        """Log a refusal, and say whether it is news."""
        for (line,) in self.rows("SELECT line FROM log ORDER BY number DESC LIMIT ?", _RECENT):
            if json.loads(line).items() >= {"event": "refused", **facts}.items():
                return False
        self.note("refused", **facts)
        return True

    def lines(self) -> list[str]:
        return [line for (line,) in self.rows("SELECT line FROM log ORDER BY number")]

    def entries(self, study: str | None = None) -> list[audit.Entry]:
        try:
            entries = [dict(json.loads(line)) for line in self.lines()]
        except (ValueError, TypeError):
            mend = "Run `gnnmed site verify`."
            raise InputError("The audit log is damaged.", file=self.path, mend=mend) from None
        return [entry for entry in entries if study in (None, entry.get("study"))]
