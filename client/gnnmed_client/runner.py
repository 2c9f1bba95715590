"""`gnnmed site run`: stay connected to the coordinator, and answer what the ledger allows."""

import logging
import random
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gnnmed.cache import prune
from gnnmed.errors import InputError
from gnnmed.link import certificates, wire
from gnnmed.link.codes import Code, Refusal
from gnnmed.link.dial import Line, Unreachable
from gnnmed.link.flower import from_bytes, new_context, take_identity, to_bytes
from gnnmed.storage.files import write_whole
from gnnmed_client import mechanism
from gnnmed_client.app import ACTIONS, client_app
from gnnmed_client.audit import Broken
from gnnmed_client.door import Door
from gnnmed_client.membership import dial, renew, sync
from gnnmed_client.retention import retire
from gnnmed_client.site import Site
from gnnmed_client.standing import CONNECTED

log = logging.getLogger("gnnmed.site")

_FIRST_WAIT, _LONGEST_WAIT = 0.25, 30.0
_TIDY_SECONDS = 3600
_PASSING = (Unreachable, sqlite3.OperationalError, OSError)


class _Redial(Exception):
    """The site has a new certificate."""


class Runner:
    def __init__(self, site: Site, open_door: Callable[[Site], Door] = Site.door) -> None:
        take_identity()
        mechanism.installed()
        self._site, self._open_door = site, open_door
        self._door, self._key = open_door(site), site.mask_key
        self._app = client_app(lambda context: self._door)
        self._wait, self._state = _FIRST_WAIT, ""
        self._tidy_at = 0.0

    def run(self) -> None:
        """Until the process is stopped, or the coordinator bars the site."""
        site = self._site
        with site.running():
            self._require_sound_log()
            while True:
                try:
                    self._tidy()
                    with dial(site) as line:
                        line.exchange(partial(self._answer, line, site.key("link")))
                    raise Unreachable("The coordinator hung up.")
                except _Redial:
                    continue
                except _PASSING as error:
                    self._report(str(error))
                time.sleep(self._wait * random.uniform(0.5, 1))
                self._wait = min(1.5 * self._wait, _LONGEST_WAIT)

    def _require_sound_log(self) -> None:
        witness, ledger = self._site.witness, self._site.ledger
        if not witness.heads():
            ledger.note("found no anchor")
        try:
            witness.verify()
        except Broken as broken:
            mend = "Nothing will be released. Restore the folder from a backup."
            raise InputError(str(broken), file=ledger.path, mend=mend) from None

    def _tidy(self) -> None:
        """Patients' graphs go in their time, whether or not the coordinator is there."""
        if time.time() >= self._tidy_at:
            self._tidy_at = time.time() + _TIDY_SECONDS
            retire(self._site)
            prune(self._site.folder / "cache")

    def _report(self, state: str) -> None:
        """For the log, and for `site status`."""
        if state != self._state:
            self._state = state
            log.info("%s", state)
            with suppress(OSError):
                write_whole(self._site.folder / "state.txt", state)

    def _answer(self, line: Line, credential: str, head: str, message: memoryview) -> bytes:
        self._site.witness.check(head)
        self._report(CONNECTED)
        self._wait = _FIRST_WAIT
        if message:
            reply = self._reply(message)
        else:
            reply = b""
            self._tend(line, credential)
        return wire.frame(self._site.witness.sealed(), reply)

    def _reply(self, content: memoryview) -> bytes:
        try:
            message = from_bytes(content)
            if (
                message.metadata.message_type in ACTIONS
                and not message.metadata.reply_to_message_id
            ):
                return to_bytes(self._app(message, new_context(message.metadata.dst_node_id)))
        except (Refusal, ValueError):
            pass
        why = str(Refusal(Code.MALFORMED))
        if self._site.ledger.refused(code=Code.MALFORMED.name, why=why):
            log.warning("Refused a request: %s.", why)
        return b""

    def _tend(self, line: Line, credential: str) -> None:
        site = self._site
        if site.mask_key != self._key:
            self._door, self._key = self._open_door(site), site.mask_key
        try:
            self._tidy()
            sync(site, line)
            if site.key("link") == credential and certificates.is_due(credential):
                renew(site, line)
        except _PASSING as error:
            log.warning("%s", error)
        self._door.forget()
        if site.key("link") != credential:
            raise _Redial
