"""`gnnmed site run`, `status`, `health`, `budget`, `withdraw`, `backup` and `restore`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gnnmed.terminal.console import AsJson, facts, listing, log_to_stderr, print_json, say, verdict
from gnnmed.terminal.passphrase import PassphraseFile, Unencrypted, ask_passphrase
from gnnmed.terminal.stopping import stoppable
from gnnmed_client.arguments import HOME, Anchors, SiteHome

app = typer.Typer()


@app.command()
def run(home: SiteHome = HOME) -> None:
    """Stay connected to the coordinator, and take part in the approved studies."""
    from gnnmed_client.runner import Runner
    from gnnmed_client.site import Site

    log_to_stderr()
    Runner(Site(home)).run()


@app.command()
def status(as_json: AsJson = False, home: SiteHome = HOME) -> None:
    """Show the site's keys, connection and open studies."""
    from gnnmed_client import standing
    from gnnmed_client.site import Site

    (print_json if as_json else facts)(standing.status(Site(home)))


@app.command()
def health(as_json: AsJson = False, home: SiteHome = HOME) -> None:
    """For monitoring: exit with status 1 if anything needs attention."""
    from gnnmed_client import standing
    from gnnmed_client.site import Site

    verdict(standing.ailments(Site(home, as_found=True)), as_json=as_json)


@app.command()
def budget(as_json: AsJson = False, home: SiteHome = HOME) -> None:
    """Show what each study has reserved, and what remains."""
    from gnnmed_client import standing
    from gnnmed_client.budget import Budget
    from gnnmed_client.site import Site

    figures = standing.budget(Site(home))
    if as_json:
        print_json({k: v._asdict() if isinstance(v, Budget) else v for k, v in figures.items()})
    else:
        listing(figures.pop("studies"), empty="No study has been approved.")
        say("")
        facts({name: str(value) for name, value in figures.items()})


@app.command()
def withdraw(
    patient: Annotated[str, Argument(help="The id, as the cohort gives it.")],
    unseen: Annotated[bool, Option("--unseen", help="The patient is in no study yet.")] = False,
    again: Annotated[bool, Option("--again", help="A restoration lost this withdrawal.")] = False,
    as_json: AsJson = False,
    home: SiteHome = HOME,
) -> None:
    """Take a patient out of every study, present and future, and print a receipt."""
    from gnnmed_client import withdrawal
    from gnnmed_client.site import Site

    receipt = withdrawal.withdraw(Site(home), patient, unseen=unseen, again=again)
    if as_json:
        return print_json(receipt)
    studies = receipt.pop("studies")
    facts(receipt)
    say("", "The patient contributes nothing from now on. Releases made before cannot be recalled.")
    listing(studies, empty="No approved study holds the patient.")
    return say(
        "",
        "The site's cache and results are purged. Delete any output that you saved elsewhere.",
        "Keep this receipt: you will need it if the site is restored from an older backup.",
    )


@app.command()
@stoppable()
def backup(
    out: Annotated[Path, Argument(help="The encrypted archive to write.")],
    passphrase_file: PassphraseFile = None,
    home: SiteHome = HOME,
) -> None:
    """Save the keys, the ledger and the settings. The site may be running."""
    from gnnmed_client.site import Site

    Site(home).backup(out, lambda: ask_passphrase(passphrase_file, new=True))
    say(f"Wrote {out}. Keep its passphrase somewhere else: nothing opens it without that.")


@app.command()
@stoppable()
def restore(
    archive: Annotated[Path, Argument(help="From `gnnmed site backup`.")],
    passphrase_file: PassphraseFile = None,
    unencrypted: Unencrypted = False,
    home: SiteHome = HOME,
    anchors: Anchors = None,
) -> None:
    """Make a site's folder from a backup. Open studies end, and their budget counts as spent."""
    from gnnmed_client import standing
    from gnnmed_client.membership import tell
    from gnnmed_client.site import Site

    passphrase = None if unencrypted else lambda: ask_passphrase(passphrase_file, new=False)
    site = Site.restore(archive, passphrase, home, anchors)
    tell(site)
    say(
        f"Restored {site.name}. Its studies are over; {standing.budget(site)['remaining']} remains."
    )
    if lost := site.ledger.lost_withdrawals:
        say(f"Withdrawals made after the backup: {lost}. Enter each with `withdraw ID --again`.")
