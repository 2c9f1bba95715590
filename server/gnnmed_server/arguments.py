"""Arguments that several `gnnmed server` commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

HOME = Path("~/.gnnmed/server")

ServerHome = Annotated[Path, Option(envvar="GNNMED_SERVER", help="The coordinator's folder.")]
StudyName = Annotated[str, Argument(metavar="STUDY", help="A digest, its start, or a name.")]
