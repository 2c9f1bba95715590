"""`gnnmed site init`, `join`, `pin`, `add-cohort`, `renew` and `rekey`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gnnmed.errors import InputError, StudyError
from gnnmed.terminal.console import confirm, say
from gnnmed_client.arguments import HOME, Anchors, SiteHome

app = typer.Typer()


@app.command()
def init(
    name: Annotated[str, Argument(help="The site's name in the consortium.")],
    home: SiteHome = HOME,
    anchors: Anchors = None,
) -> None:
    """Make the site's folder, keys, ledger and policy."""
    from gnnmed_client.site import Site

    site = Site.create(home, name, anchors)
    say(
        f"Made {site.folder}. Its limits are in policy.toml.",
        "Give this line to the consortium for its list of peers, but not through the coordinator:",
        f"{site.name} {site.mask_key}",
    )


@app.command()
def join(
    invitation: Annotated[Path, Argument(help="The file from `gnnmed server invite`.")],
    move: Annotated[bool, Option("--move", help="Leave the present coordinator.")] = False,
    home: SiteHome = HOME,
) -> None:
    """Trade an invitation for a certificate. The keys stay here."""
    from gnnmed.link.certificates import fingerprint
    from gnnmed_client import membership
    from gnnmed_client.site import Site

    site = Site(home)
    member = "This site has joined before, and may need no invitation: see `gnnmed site status`."
    mend = member if membership.link_of(site) else ""
    try:
        used = membership.join(site, invitation, move=move)
    except StudyError as error:
        raise InputError(str(error), file=invitation, mend=mend) from None
    say(f"Joined {used.address}, whose authority is {fingerprint(used.authority)}.")


@app.command()
def pin(
    peers: Annotated[Path, Argument(help="The list of names and keys that the consortium signed.")],
    digest: Annotated[str | None, Option(help="Refuse a list with any other digest.")] = None,
    home: SiteHome = HOME,
) -> None:
    """Trust the other sites' keys, in place of any pinned before."""
    from gnnmed_client.peers import peers_digest
    from gnnmed_client.site import Site

    pinned = Site(home).pin(peers, digest)
    say(f"Pinned {len(pinned) - 1} peers. Every site should see the digest {peers_digest(pinned)}.")


@app.command()
def add_cohort(
    file: Annotated[Path, Argument(metavar="COHORT", help="The cohort file.")],
    name: Annotated[str | None, Option(help="By default the file's name.")] = None,
    data: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="The folder of its files.")
    ] = None,
    rows_of: Annotated[
        list[str] | None, Option(help="Take the rows with this value in the cohort's site column.")
    ] = None,
    home: SiteHome = HOME,
) -> None:
    """Say where a cohort is. Nothing is read until a study is reviewed."""
    from gnnmed.options import read_settings
    from gnnmed_client.site import Site

    site, name = Site(home), name or file.stem
    read_settings(file, "cohort")
    verb = "Replaced" if name in site.cohorts else "Added"
    site.add_cohort(name, file, data, rows_of or [])
    say(f'{verb} the cohort "{name}".')


@app.command()
def renew(home: SiteHome = HOME) -> None:
    """Get a new certificate now. A running site does so by itself in good time."""
    from gnnmed.link.certificates import end_of_term
    from gnnmed_client import membership
    from gnnmed_client.site import Site

    site = Site(home)
    with membership.dial(site) as line:
        membership.renew(site, line)
    say(f"The new certificate lasts until {end_of_term(site.key('link')):%F}.")


@app.command()
def rekey(
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False, home: SiteHome = HOME
) -> None:
    """Replace a lost or stolen mask key. Open studies end."""
    from gnnmed_client.membership import tell
    from gnnmed_client.site import Site

    site = Site(home)
    if not yes:
        confirm("End every open study and replace the key?")
    site.rekey()
    tell(site)
    say("The other sites must pin a list with this new line:", f"{site.name} {site.mask_key}")
