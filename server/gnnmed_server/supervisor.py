"""`gnnmed server run`: answer the sites, and keep a process going for each running study."""

import ipaddress
import logging
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from gnnmed.link import wire
from gnnmed.link.relay import Relay
from gnnmed_server.coordinator import Coordinator, split_address
from gnnmed_server.switchboard import Parcel, Switchboard

log = logging.getLogger("gnnmed.coordinator")

_POLL_SECONDS = 0.2
_LONGEST_REST = 60


def start_study(coordinator: Coordinator, digest: str, end: socket.socket) -> Any:
    """A process with `poll` and `kill`, which talks through `end`."""
    arguments = [str(coordinator.folder), digest, str(end.fileno())]
    command = [sys.executable, "-P", "-m", "gnnmed_server.worker", *arguments]
    return subprocess.Popen(command, pass_fds=[end.fileno()], start_new_session=True)


class Supervisor:
    def __init__(self, coordinator: Coordinator, start: Callable[..., Any] = start_study) -> None:
        self._coordinator, self._register, self._start = coordinator, coordinator.register, start
        self._switchboard = Switchboard(coordinator)
        self._processes: dict[str, Any] = {}
        self._restarts: dict[str, tuple[float, float]] = {}
        """When a study's process was last started, and how long the next must wait after it."""
        self._announced: set[str] = set()

    def run(self, listen: str | None, stop: threading.Event) -> None:
        listen = listen or _every_interface(self._coordinator.address)
        split_address(listen)
        with self._coordinator.running():
            # A head is lodged with every reply. They survive a crash without a flush for each.
            self._register.rows("PRAGMA synchronous = NORMAL")
            self._register.rows("UPDATE sites SET connected = 0")
            server = self._switchboard.listen(listen)
            self._register.note(f"Listening on {listen}.")
            try:
                while not stop.wait(_POLL_SECONDS):
                    try:
                        self._tend()
                    except (sqlite3.OperationalError, OSError) as error:
                        log.error("%s. Trying again.", error)
                        stop.wait(5)
            finally:
                for process in self._processes.values():
                    process.kill()
                server.stop(None).wait()

    def _tend(self) -> None:
        self._switchboard.cut_the_unwelcome()
        live = self._register.studies(live=True)
        for digest, process in list(self._processes.items()):
            if digest not in live:
                process.kill()
            if process.poll() is not None:
                del self._processes[digest]
                if digest not in live:
                    self._coordinator.drop_journal(digest)
        for digest, study in live.items():
            if study["state"] == "offered":
                self._consider(study)
            elif digest not in self._processes and not study["elsewhere"]:
                self._launch(digest)
        if self._announced != live.keys():
            self._announced = set(live)
            self._switchboard.announce()

    def _consider(self, study: dict[str, Any]) -> None:
        """Start a study once every site has decided, so that the slowest is not left out."""
        seats = [seat for seat in self._register.roster(study["digest"]) if not seat["revoked"]]
        undecided = [seat["site"] for seat in seats if seat["stance"] == "undecided"]
        willing = [seat for seat in seats if seat["stance"] == "approved"]
        away = [seat["site"] for seat in willing if not seat["connected"]]
        if len(willing) + len(undecided) < study["quorum"]:
            detail = f"Too few sites are willing: the quorum is {study['quorum']}."
        elif undecided:
            detail = f"Waiting for the approval of {', '.join(undecided)}."
        elif study["elsewhere"]:
            detail = "Approved. Start it with `flwr run`."
        elif away:
            detail = f"Waiting for {', '.join(away)} to connect."
        elif study["held"]:
            detail = "Ready. Nothing is spent until `gnnmed server start`."
        else:
            self._register.move(study["digest"], "running")
            return
        if detail != study["detail"]:
            sql = "UPDATE studies SET detail = ? WHERE digest = ? AND state = 'offered'"
            self._register.rows(sql, detail, study["digest"])

    def _launch(self, digest: str) -> None:
        last, rest = self._restarts.get(digest, (0, 0))
        if time.monotonic() < last + rest:
            return
        self._restarts[digest] = time.monotonic(), min(2 * rest + 0.5, _LONGEST_REST)
        ours, theirs = socket.socketpair()
        with theirs:
            self._processes[digest] = self._start(self._coordinator, digest, theirs)
        sites = [seat["site"] for seat in self._register.roster(digest)]
        threading.Thread(target=self._route, args=[Relay(ours), sites], daemon=True).start()

    def _route(self, relay: Relay, sites: list[str]) -> None:
        for ticket, node, message in relay:
            parcel = Parcel(message, partial(relay.send, ticket, node))
            self._switchboard.send(sites[node - wire.FIRST_NODE], parcel)


def _every_interface(address: str) -> str:
    """Unless sites are to dial this very machine."""
    host, port = split_address(address)
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:
            return address
    return address if host == "localhost" else f"[::]:{port}"
