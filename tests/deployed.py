"""Federations of real processes, over TLS on loopback.

    results = over_the_link(tmp_path, study_file, cohort_file)

To spare each process the seconds that importing torch takes, all are forked from one that has done
so, and the commands that return at once run inside the test.
"""

import json
import multiprocessing
import os
import signal
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import psutil

from gnnmed.cli import main
from gnnmed.link.wire import OVER
from gnnmed_server import supervisor, worker
from gnnmed_sim.processes import COORDINATOR, LocalFederation, deal, places_in, until
from support import command

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["preloaded"])


class Process:
    """As much of `Popen` as a federation needs."""

    def __init__(self, work, *arguments):
        self._process = _FORKS.Process(target=work, args=arguments)
        with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
            self._process.start()
        self.pid, self.kill, self.wait = self._process.pid, self._process.kill, self._process.join

    def poll(self):
        return self._process.exitcode


class _Studies:
    """Starts studies' processes. It forks before gRPC starts, which would not survive that."""

    def __init__(self):
        self._pipe, theirs = multiprocessing.Pipe()
        if not os.fork():
            self._pipe.close()
            self._serve(theirs)

    def _serve(self, pipe):
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        try:
            while True:
                home, digest, end = pipe.recv()
                if not (pid := os.fork()):
                    worker.main(home, digest, end)
                    return
                end.close()
                pipe.send(pid)
        finally:
            os._exit(0)

    def start(self, coordinator, digest, end):
        self._pipe.send((str(coordinator.folder), digest, end))
        process = psutil.Process(self._pipe.recv())
        process.poll = lambda: None if process.is_running() else 0
        kill = process.kill
        process.kill = lambda: process.is_running() and kill()
        return process


def _run(arguments, environment, log, prepare):
    os.environ.clear()
    os.environ.update(environment)
    stream = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for standard in (1, 2):
        os.dup2(stream, standard)
    if arguments[0] == "server":
        supervisor.Supervisor = partial(supervisor.Supervisor, start=_Studies().start)
    if prepare:
        prepare(arguments)
    main(arguments)


class Deployed(LocalFederation):
    prepare = None
    """A function that each process calls with its arguments, before it runs them."""

    @property
    def passphrase(self):
        """The option for a backup and for its restoration."""
        (file := self.folder / "passphrase").write_text("words that open a backup")
        return f"--passphrase-file={file}"

    def execute(self, arguments):
        with patch.dict(os.environ, self.environment):
            return command(*arguments)

    def spawn(self, arguments, log):
        log.touch()
        return Process(_run, arguments, self.environment, str(log), self.prepare)

    def ask(self, party, *arguments):
        output = self.do(party, *arguments, "--json")
        return json.loads(output[output.rfind("\n{\n") + 1 :] if output[0] not in "[{" else output)

    def finish(self, digest, seconds=300):
        until(lambda: self.status(digest)["state"] in OVER, seconds)
        assert self.status(digest)["state"] == "finished", self.status(digest)["detail"]

    def events(self):
        return "\n".join(row["event"] for row in self.ask(COORDINATOR, "log"))


@contextmanager
def deployed(folder, study, cohort, *, data=None, settings=(), sites=3, kind=Deployed, **policy):
    """A federation whose sites share out a simulator's cohort. They are not yet running."""
    places = deal(places_in(study, cohort, data, settings), sites)
    with kind(folder, places) as federation:
        federation.found()
        federation.set_policy(**{"smallest_cohort": 1, **policy})
        federation.share_out(cohort, places, *(["--data", data] if data else []))
        yield federation


def over_the_link(folder, study, cohort, *, data=None, settings=(), sites=3, **policy):
    """Run one study from `init` to `report`. Gives results.json; the rest is in `folder/out`."""
    options = [word for setting in settings for word in ("--set", setting)]
    with deployed(
        folder, study, cohort, data=data, settings=settings, sites=sites, **policy
    ) as run:
        run.start(*run.sites)
        digest = run.submit(study, *options, *(["--data", data] if data else []))
        run.approve(digest)
        run.finish(digest)
        run.do(COORDINATOR, "report", digest, "--out", Path(folder, "out"))
    return json.loads(Path(folder, "out", "results.json").read_text())
