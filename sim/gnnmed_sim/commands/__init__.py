"""The commands under `gnnmed sim`."""

import typer

from gnnmed.cli import command_group
from gnnmed.terminal.stopping import stoppable

app = command_group(__name__, name="sim", help="Rehearse a study on one machine.")


@app.callback()
def _stop_tidily(context: typer.Context) -> None:
    context.with_resource(stoppable())
