"""Arguments that several `gnnmed sim` commands take."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from gnnmed.errors import InputError

StudyPath = Annotated[Path, Argument(metavar="STUDY", help="The study file.")]
CohortPaths = Annotated[list[Path], Argument(metavar="COHORT...", help="Cohort files.")]
Out = Annotated[Path, Option(file_okay=False, help="The folder to write to.")]
DataFolder = Annotated[
    Path | None,
    Option(exists=True, file_okay=False, help="The folder of the cohort's and the study's files."),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the study.")
]
Seed = Annotated[int | None, Option(help="Make the run repeatable, and so not private.")]
Folds = Annotated[int | None, Option(min=2, max=100, help="Cross-validate over so many folds.")]
LeaveSiteOut = Annotated[
    bool, Option("--leave-site-out", help="Test on each site in turn, and train on the others.")
]
SkipBroken = Annotated[bool, Option("--skip-broken", help="Leave out files that cannot be read.")]


def chosen_folds(folds: int | None, leave_site_out: bool) -> int | Literal["sites"] | None:
    if folds and leave_site_out:
        raise InputError("--folds and --leave-site-out exclude each other.", mend="Give one.")
    return "sites" if leave_site_out else folds
