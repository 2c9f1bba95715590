"""`gnnmed site studies`, `approve` and `reject`"""

import getpass
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from gnnmed.errors import InputError
from gnnmed.terminal.console import AsJson, confirm, listing, moment, print_json, say
from gnnmed_client.arguments import HOME, CohortName, SiteHome, StudyName

if TYPE_CHECKING:
    from gnnmed_client.review import Review
    from gnnmed_client.site import Site

app = typer.Typer()


@app.command()
def studies(
    study: Annotated[str | None, Argument(help="Show what approving this one would mean.")] = None,
    cohort: CohortName = None,
    as_json: AsJson = False,
    home: SiteHome = HOME,
) -> None:
    """List the studies on offer, or read one."""
    from gnnmed_client import standing
    from gnnmed_client.membership import tell
    from gnnmed_client.site import Site

    site = Site(home)
    if study is None:
        tell(site)
        return listing(standing.studies(site), as_json=as_json, empty="No study is on offer.")

    from gnnmed_client.admission import choose_cohort
    from gnnmed_client.screen import lines, screen

    review = _review(site, study)
    objections = list(map(str, review.objections()))
    with site.changing_records():
        if not objections and review.undecided:
            review.read_cohort(choose_cohort(site, cohort))
        sections = screen(review) | ({"It cannot be approved": objections} if objections else {})
    return print_json(sections) if as_json else say(*lines(sections))


@app.command()
def approve(
    study: StudyName,
    ethics: Annotated[str, Option(help="The ethics board's reference for this decision.")],
    by: Annotated[str | None, Option(help="Who approves. By default your user name.")] = None,
    expires: Annotated[
        datetime | None, Option(help="In UTC. By default as late as the policy allows.")
    ] = None,
    cohort: CohortName = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask. STUDY must be a digest.")] = False,
    home: SiteHome = HOME,
) -> None:
    """Read what a study would release, and allow it."""
    from gnnmed_client.admission import choose_cohort
    from gnnmed_client.mechanism import mechanism
    from gnnmed_client.membership import tell
    from gnnmed_client.review import refuse
    from gnnmed_client.screen import lines, screen
    from gnnmed_client.site import Site

    site, by = Site(home), by or getpass.getuser()
    if not ethics.strip():
        raise InputError("The ethics reference is empty.", mend="Give it with --ethics.")
    end, review = _expiry(expires, site.policy.approval_days), _review(site, study)
    digest = review.agreement.digest
    if yes and not (len(study) >= 12 and digest.startswith(study)):
        rule = "With --yes, name the study by its digest, so that no other can take its place."
        raise InputError(rule, mend=f"This one's is {digest[:12]}.")
    with site.changing_records():
        if objections := review.objections():
            refuse(site, digest, objections)
        again = site.ledger.state(digest) == "open"
        if again and site.ledger.mechanism(digest) == mechanism(review.agreement.study):
            return say("The study is approved already.")
        if not again:
            review.read_cohort(choose_cohort(site, cohort))
        say(*lines(screen(review)))
        if again:
            say("gnnmed has changed since the approval. The records and the budget stay the same.")
        if not yes:
            confirm("Approve?")
        if again:
            review.approve_again(by=by, ethics=ethics)
        else:
            review.approve(by=by, ethics=ethics, expires=end)
    tell(site)
    return say(f"Approved until {moment(site.ledger.studies()[digest]['expires'])}.")


@app.command()
def reject(
    study: StudyName,
    why: Annotated[str, Option(help="For the audit log. It is not sent.")] = "",
    home: SiteHome = HOME,
) -> None:
    """Turn a study down, or withdraw its approval. That takes effect at once, online or not."""
    from gnnmed_client.membership import tell
    from gnnmed_client.site import Site

    site = Site(home)
    if not any(digest.startswith(study) or n == study for digest, n in site.study_names.items()):
        tell(site)
    digest = site.find(study)
    site.ledger.reject(digest, site.study_names[digest], why)
    site.ledger.end(digest, f"the approval was withdrawn: {why}".removesuffix(": "))
    site.purge(f"studies/{digest}/records")
    held = site.ledger.studies()[digest]
    cost = "Its budget stays spent." if held["charged"] else "It has cost nothing."
    say(f"Nothing more will be sent for {held['name']}. {cost}")
    tell(site)


def _review(site: "Site", wanted: str) -> "Review":
    """It needs the coordinator, whose copy of the log's head shows that no approval is lost."""
    from gnnmed.storage.files import write_whole
    from gnnmed_client.membership import dial, fetch_study, sync
    from gnnmed_client.review import Review, read_agreement

    with dial(site) as line:
        sync(site, line)
        digest = site.find(wanted)
        agreement = read_agreement(site, digest, fetch_study(site, line, digest))
    write_whole(site.study_folder(digest) / "agreement.json", agreement.text)
    return Review(site, agreement)


def _expiry(asked: datetime | None, days: int) -> float:
    latest = time.time() + days * 86400
    end = latest if asked is None else asked.replace(tzinfo=UTC).timestamp()
    if not time.time() < end <= latest:
        raise InputError(f"--expires must lie within the next {days} days, as the policy says.")
    return end
