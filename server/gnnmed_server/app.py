"""The Flower ServerApp."""

import zlib
from collections.abc import Callable

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from gnnmed.agreement import Agreement
from gnnmed_server.attendance import Watch
from gnnmed_server.federation import Federation
from gnnmed_server.journal import Journal
from gnnmed_server.procedure import Outcome, conduct


def server_app(
    agreement: Agreement,
    finish: Callable[[Outcome], None],
    *,
    seed: int | None = None,
    journal: Journal | None = None,
    watch: Watch | None = None,
) -> ServerApp:
    """Without `seed`, the first weights follow from the study's public salt."""
    app = ServerApp()
    first = zlib.crc32(agreement.study.split.salt.encode()) if seed is None else seed

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        finish(conduct(Federation(grid, agreement, journal=journal, watch=watch), seed=first))

    return app
