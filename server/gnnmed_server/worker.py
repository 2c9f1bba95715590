"""The process of one study. It may be killed at any moment, and goes on from its journal."""

import json
import math
import os
import socket
import sqlite3
import sys
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid

from gnnmed.errors import InputError, StudyError
from gnnmed.link.flower import new_context
from gnnmed.link.grid import LinkGrid
from gnnmed.link.relay import Relay
from gnnmed.storage.files import write_whole
from gnnmed.storage.home import locked
from gnnmed.storage.model_file import SavedModel, guarantee, model_bytes
from gnnmed.terminal.console import log_to_stderr
from gnnmed_server.app import server_app
from gnnmed_server.attendance import Watch
from gnnmed_server.coordinator import Coordinator
from gnnmed_server.journal import Journal
from gnnmed_server.procedure import Outcome
from gnnmed_server.submission import submitted

_GRACE_SECONDS = 60


def run_study(coordinator: Coordinator, digest: str, grid: Grid, context: Context) -> None:
    """Run a submitted study to its end on any Grid, keeping the register up to date."""
    register, folder = coordinator.register, coordinator.study_folder(digest)

    def move(*change: object) -> None:
        if not register.move(digest, *change):  # type: ignore[arg-type]
            raise StudyError("The study is over.")

    def finish(outcome: Outcome) -> None:
        model = SavedModel(agreement.study, outcome.network, guarantee(agreement.study))
        write_whole(folder / "model.safetensors", model_bytes(model), durable=True)
        write_whole(folder / "released.json", json.dumps(outcome.released), durable=True)
        lost = len(outcome.released["lost_rounds"])
        move("finished", f"Rounds lost: {lost}. See `gnnmed server log`." if lost else "")

    watch = Watch(
        patient=True,
        grace=_GRACE_SECONDS,
        waiting=lambda why: move("waiting", why),
        asking=lambda number, query: move("running", query, number),
        lost=lambda why: register.note(f"{digest[:12]}: {why}"),
    )
    with locked(folder / "run.lock", seconds=math.inf):
        try:
            move("running", "Starting.")
            agreement = submitted(coordinator, digest)
            journal = Journal(folder / "journal")
            server_app(agreement, finish, journal=journal, watch=watch)(grid, context)
        except (OSError, sqlite3.OperationalError) as error:
            register.move(digest, "waiting", f"The coordinator cannot write: {error}.")
            raise
        except Exception as error:
            known = isinstance(error, StudyError | InputError)
            register.move(digest, "failed", str(error) if known else f"A fault: {error!r}.")
            coordinator.drop_journal(digest)
            raise
        coordinator.drop_journal(digest)


def main(home: str, digest: str, end: socket.socket) -> None:
    log_to_stderr()
    coordinator = Coordinator(Path(home))
    coordinator.register.rows("PRAGMA synchronous = NORMAL")
    sites = [seat["site"] for seat in coordinator.register.roster(digest)]
    grid = LinkGrid(Relay(end), sites, orphaned=lambda: os._exit(1))
    try:
        run_study(coordinator, digest, grid, new_context())
    except (StudyError, InputError):
        sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], socket.socket(fileno=int(sys.argv[3])))
