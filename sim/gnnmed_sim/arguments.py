"""Arguments that several `gnnmed sim` commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
SkipBroken = Annotated[bool, Option("--skip-broken", help="Leave out files that cannot be read.")]
