"""A real federation on one machine: a process for each party, over TLS on loopback.

It does only what the guides tell the administrators to do, with the same commands.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from gnnmed.errors import StudyError

COORDINATOR = "coordinator"

_GNNMED = [sys.executable, "-P", "-m", "gnnmed"]


class LocalFederation:
    """Use it in a `with` block, which stops every process that it started."""

    def __init__(self, folder: Path, sites: Iterable[str]) -> None:
        self.folder, self.sites = folder.resolve(), list(sites)
        self.processes: dict[str, Any] = {}
        self.environment = {**os.environ, "no_proxy": "127.0.0.1", "OMP_NUM_THREADS": "1"}
        self.address = f"127.0.0.1:{free_port()}"

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *exception: object) -> None:
        for party in list(self.processes):
            self.kill(party)

    def execute(self, arguments: list[str]) -> tuple[int, str]:
        """The exit status of `gnnmed`, and what it printed."""
        done = subprocess.run(
            [*_GNNMED, *arguments], env=self.environment, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr * bool(done.returncode)

    def spawn(self, arguments: list[str], log: Path) -> Any:
        with log.open("ab") as stream:
            command = [*_GNNMED, *arguments]
            return subprocess.Popen(command, env=self.environment, stdout=stream, stderr=stream)

    def home(self, party: str) -> Path:
        return self.folder / party

    def arguments(self, party: str, *arguments: object) -> list[str]:
        group = "server" if party == COORDINATOR else "site"
        return [group, *map(str, arguments), "--home", str(self.home(party))]

    def attempt(self, party: str, *arguments: object) -> tuple[int, str]:
        return self.execute(self.arguments(party, *arguments))

    def do(self, party: str, *arguments: object) -> str:
        status, output = self.attempt(party, *arguments)
        if status:
            raise StudyError(f"{party}: `{' '.join(map(str, arguments))}` failed.\n{output}")
        return output

    def ask(self, party: str, *arguments: object) -> Any:
        return json.loads(self.do(party, *arguments, "--json"))

    def start(self, *parties: str) -> None:
        for party in parties:
            log = self.folder / f"{party}.log"
            self.processes[party] = self.spawn(self.arguments(party, "run"), log)

    def kill(self, party: str) -> None:
        process = self.processes.pop(party)
        process.kill()
        process.wait()

    def found(self) -> None:
        """Set up the coordinator, and have every site join and pin the others."""
        self.do(COORDINATOR, "init", self.address)
        self.start(COORDINATOR)
        until(lambda: "Listening" in (self.folder / f"{COORDINATOR}.log").read_text())
        for site in self.sites:
            invitation = self.folder / f"{site}.invitation"
            self.do(site, "init", site, "--anchors", self.folder / "anchors")
            self.do(COORDINATOR, "invite", site, "--out", invitation)
            self.do(site, "join", invitation)
        self.pin()

    def pin(self) -> None:
        lines = [self.ask(site, "status")["line_for_the_peers_list"] for site in self.sites]
        (self.folder / "peers.txt").write_text("\n".join(lines))
        for site in self.sites:
            self.do(site, "pin", self.folder / "peers.txt")

    def set_policy(self, sites: Sequence[str] = (), **limits: object) -> None:
        """Limits that are left out take their defaults."""
        text = "".join(f"{name} = {json.dumps(value)}\n" for name, value in limits.items())
        for site in sites or self.sites:
            (self.home(site) / "policy.toml").write_text(text)

    def share_out(
        self, cohort: Path, places: Mapping[str, Sequence[str]], *options: object
    ) -> None:
        """Give each site the rows of a simulator's cohort that are of its `places`."""
        for site, own in places.items():
            rows = [word for place in own for word in ("--rows-of", place)]
            self.do(site, "add-cohort", cohort, *rows, *options)

    def submit(self, study: Path, *options: object) -> str:
        return self.ask(COORDINATOR, "submit", study, *options)["study"]

    def approve(self, digest: str, sites: Sequence[str] = ()) -> None:
        for site in sites or self.sites:
            self.do(site, "approve", digest, "--ethics", "a rehearsal", "--yes")

    def status(self, digest: str) -> dict[str, Any]:
        return self.ask(COORDINATOR, "status", digest)


def deal(places: Sequence[str], sites: int) -> dict[str, list[str]]:
    """So many sites, named site1, site2…, each with some of `places`."""
    return {f"site{at + 1}": list(places[at::sites]) for at in range(min(sites, len(places)))}


def places_in(
    study: Path, cohort: Path, data: Path | None, settings: Sequence[str] = ()
) -> list[str]:
    """The values of a cohort's site column."""
    from gnnmed.cohort import load_cohort
    from gnnmed.study import load_study

    loaded = load_study(study, data=data, settings=settings)
    records, _ = load_cohort(cohort, loaded, data=data).records(loaded)
    return sorted({record.site for record in records})


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition: Callable[[], Any], seconds: float = 300, pause: float = 0.1) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise StudyError(f"Gave up waiting after {seconds:g} s.")
        time.sleep(pause)
    return result
