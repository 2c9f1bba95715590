"""Arguments that several `gnnmed sim` commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from typer import Argument, Option

from gnnmed.errors import InputError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from gnnmed_sim.rehearsal import Rehearsal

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
CacheFolder = Annotated[
    Path | None,
    Option(file_okay=False, help="Keep built graphs here for later runs. They are patients' data."),
]
PartitionKeys = Annotated[
    list[str] | None,
    Option(
        "--partition", metavar="KEY=VALUE", help="Deal patients out anew, as sites=10. Repeatable."
    ),
]
FaultKeys = Annotated[
    list[str] | None,
    Option("--fault", metavar="KEY=VALUE", help="Plant a fault, as absent=0.1. Repeatable."),
]
Seeds = Annotated[int, Option(min=1, max=1000, help="Repeat with so many seeds.")]
Jobs = Annotated[int | None, Option(min=1, help="Runs at a time. By default, one for each core.")]

T = TypeVar("T", bound="BaseModel")


def chosen_keys(model: type[T], keys: list[str] | None, flag: str) -> T:
    from gnnmed.options import override, validate

    content: dict[str, object] = {}
    for key in keys or []:
        override(content, key)
    return validate(model, content, file=flag)


def chosen_rehearsal(
    study: Path,
    cohorts: list[Path],
    data: Path | None,
    settings: list[str] | None,
    partition: list[str] | None,
    skip_broken: bool,
    cache: Path | None = None,
) -> "Rehearsal":
    from gnnmed.records.partition import Partition
    from gnnmed_sim.rehearsal import Rehearsal

    return Rehearsal(
        study,
        *cohorts,
        data=data,
        settings=settings or [],
        partition=chosen_keys(Partition, partition, "--partition") if partition else None,
        skip_broken=skip_broken,
        cache=cache,
    )


def chosen_folds(folds: int | None, leave_site_out: bool) -> int | Literal["sites"] | None:
    if folds and leave_site_out:
        raise InputError("--folds and --leave-site-out exclude each other.", mend="Give one.")
    return "sites" if leave_site_out else folds
