"""The commands under `gnnmed server`."""

from gnnmed.cli import command_group

app = command_group(__name__, name="server", help="Coordinate a consortium.")
