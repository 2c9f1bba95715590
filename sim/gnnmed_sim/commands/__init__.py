"""The commands under `gnnmed sim`."""

from gnnmed.cli import command_group

app = command_group(__name__, name="sim", help="Rehearse a study on one machine.")
