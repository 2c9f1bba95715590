"""The Flower ServerApp."""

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
    seed: int,
    journal: Journal | None = None,
    watch: Watch | None = None,
) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        finish(conduct(Federation(grid, agreement, journal=journal, watch=watch), seed=seed))

    return app
