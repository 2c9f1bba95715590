"""`gnnmed server submit`, `start`, `status`, `cancel` and `report`"""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from gnnmed.errors import InputError
from gnnmed.terminal.console import AsJson, facts, listing, moment, plain, print_json, say, short
from gnnmed_server.arguments import HOME, ServerHome, StudyName

if TYPE_CHECKING:
    from gnnmed_server.coordinator import Coordinator

app = typer.Typer()


@app.command()
def submit(
    study_file: Annotated[Path, Argument(metavar="STUDY", help="The study file.")],
    site: Annotated[list[str] | None, Option(help="A site of the roster. By default all.")] = None,
    data: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="The folder of its public files.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the study.")
    ] = None,
    census: Annotated[
        float | None, Option(metavar="EPSILON", help="Only count the study's patients, at this ε.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Gather approvals, but spend nothing until `start`.")
    ] = False,
    flower: Annotated[
        bool, Option("--flower", help="The rounds will run on Flower's own engine.")
    ] = False,
    as_json: AsJson = False,
    home: ServerHome = HOME,
) -> None:
    """Offer a study to the sites. It starts once all have decided."""
    from gnnmed.study import load_study
    from gnnmed_server import submission
    from gnnmed_server.coordinator import Coordinator

    coordinator = Coordinator(home)
    counting = [] if census is None else ["census=true", f"privacy.epsilon={census}"]
    study = load_study(study_file, data=data, settings=[*(settings or []), *counting])
    agreement = submission.submit(coordinator, study, site or [], held=dry_run, elsewhere=flower)
    (print_json if as_json else facts)(
        {
            "study": agreement.digest,
            "name": study.name,
            "roster": sorted(agreement.roster),
            "quorum": agreement.quorum,
        }
    )


@app.command()
def start(study: StudyName, home: ServerHome = HOME) -> None:
    """Start a dry run in earnest, or a study that some sites have not decided on."""
    from gnnmed_server.coordinator import Coordinator

    coordinator = Coordinator(home)
    register, digest = coordinator.register, coordinator.find(study)
    row, seats = register.studies()[digest], register.roster(digest)
    willing = sum(seat["stance"] == "approved" and not seat["revoked"] for seat in seats)
    if row["elsewhere"]:
        raise InputError("The study was submitted with --flower.", mend="Start it with `flwr run`.")
    if row["state"] != "offered":
        raise InputError(f"The study is {row['state']} already.")
    if willing < row["quorum"]:
        rule = f"The quorum is {row['quorum']} sites, and {willing} approved so far."
        raise InputError(rule, mend=f"`gnnmed server status {short(digest)}` shows who has not.")
    register.move(digest, "running")
    say(f"Started {row['name']}.")


@app.command()
def status(
    study: Annotated[str | None, Argument(help="Show this one's sites too.")] = None,
    wait: Annotated[
        bool, Option("--wait", help="Until STUDY is over. Status 0 means that it finished.")
    ] = False,
    as_json: AsJson = False,
    home: ServerHome = HOME,
) -> None:
    """List the studies, or show which sites are connected and have approved one."""
    from gnnmed.link import wire
    from gnnmed_server.coordinator import Coordinator

    coordinator = Coordinator(home)
    if study is None:
        if wait:
            raise InputError("--wait needs a study.", mend="Name one.")
        return listing(list(_studies(coordinator).values()), as_json=as_json, empty="No studies.")
    register, digest = coordinator.register, coordinator.find(study)
    told = ""
    while wait and (row := _studies(coordinator)[digest])["state"] not in wire.OVER:
        stalled = row["state"] != "running" or not coordinator.is_running
        if stalled and (news := f"The study is {row['state']}. {row['detail']}") != told:
            typer.echo(plain(told := news), err=True)
        time.sleep(0.3)
    row, running = _studies(coordinator)[digest], coordinator.is_running
    seats = [
        {
            "site": seat["site"],
            "connected": bool(running and seat["connected"]),
            "decision": "revoked" if seat["revoked"] else seat["stance"],
        }
        for seat in register.roster(digest)
    ]
    if as_json:
        print_json(row | {"roster": seats})
    else:
        facts(row)
        say("")
        listing(seats)
    raise typer.Exit(wait and row["state"] != "finished")


@app.command()
def cancel(study: StudyName, home: ServerHome = HOME) -> None:
    """Stop a study for good. Sites that have released nothing get their budget back."""
    from gnnmed_server.coordinator import Coordinator

    coordinator = Coordinator(home)
    digest = coordinator.find(study)
    if not coordinator.register.move(digest, "cancelled"):
        raise InputError(f"The study is {coordinator.register.studies()[digest]['state']} already.")
    say("Cancelled.")


@app.command()
def report(
    study: StudyName,
    out: Annotated[Path, Option(file_okay=False, help="The folder to write to.")],
    home: ServerHome = HOME,
) -> None:
    """Write a finished study's report, figures and model."""
    from gnnmed_server.coordinator import Coordinator

    coordinator = Coordinator(home)
    digest = coordinator.find(study, live=False)
    if (row := _studies(coordinator)[digest])["state"] != "finished":
        raise InputError(f"The study is {row['state']}, so it has no report. {row['detail']}")

    from gnnmed.report.census import write_census
    from gnnmed.report.study import DEPLOYED, write_report
    from gnnmed.storage.model_file import load_model

    folder = coordinator.study_folder(digest)
    released = json.loads((folder / "released.json").read_text("utf-8"))
    model = load_model(folder / "model.safetensors", plugins=None)  # Its own study made it.
    if model.study.census:
        listing(write_census(out, DEPLOYED, model.study, released))
    else:
        sites = [site for site, rounds in released["rounds_by_site"].items() if rounds]
        weights = (folder / "model.safetensors").read_bytes()
        write_report(out, model.study, released, model.guarantee, sites=sites, model=weights)
    say(*released["lost_rounds"], f"Wrote {out / 'report.html'}.")


def _studies(coordinator: "Coordinator") -> dict[str, dict[str, Any]]:
    stopped = set() if coordinator.is_running else set(coordinator.register.studies(live=True))
    return {
        digest: {
            "study": digest,
            **{
                name: row[name] for name in ("name", "epsilon", "sites", "quorum", "state", "round")
            },
            "submitted": moment(row["submitted"]),
            "detail": "`gnnmed server run` is not running." if digest in stopped else row["detail"],
        }
        for digest, row in coordinator.register.studies().items()
    }
