"""The commands under `gnnmed site`."""

from gnnmed.cli import command_group

app = command_group(__name__, name="site", help="Take part in studies as a hospital.")
