"""Arguments that several `gnnmed site` commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

HOME = Path("~/.gnnmed/site")

SiteHome = Annotated[Path, Option(envvar="GNNMED_SITE", help="The site's folder.")]
OwnSite = Annotated[
    Path | None,
    Option(
        "--home",
        envvar="GNNMED_SITE",
        help="The site whose withdrawals and plug-ins count. By default the usual one, if any.",
    ),
]
Plugins = Annotated[
    list[str] | None, Option("--plugin", help="With no site: a plug-in that may be loaded.")
]
StudyName = Annotated[str, Argument(metavar="STUDY", help="A digest, its start, or a name.")]
CohortName = Annotated[str | None, Option(help="The cohort to read, if the site has several.")]
Anchors = Annotated[
    Path | None,
    Option(help="A folder outside the site's, and outside its backups, for the log's signed head."),
]
