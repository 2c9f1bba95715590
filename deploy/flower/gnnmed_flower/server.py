"""The coordinator: run a study that the sites have approved, on the Grid that Flower gives."""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from gnnmed_server.coordinator import Coordinator
from gnnmed_server.worker import run_study

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    coordinator = Coordinator(Path(str(context.run_config["coordinator"])))
    digest = coordinator.find(str(context.run_config["study"]))
    if not coordinator.register.studies()[digest]["elsewhere"]:
        raise ValueError("Submit the study with `gnnmed server submit --flower`.")
    run_study(coordinator, digest, grid, context)
