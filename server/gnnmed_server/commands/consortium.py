"""`gnnmed server init`, `invite`, `sites`, `revoke`, `run`, `log`, `health`, `backup`, `restore`"""

import signal
import threading
import time
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gnnmed.errors import InputError
from gnnmed.terminal.console import AsJson, a_number, listing, log_to_stderr, moment, say, verdict
from gnnmed.terminal.passphrase import PassphraseFile, Unencrypted, ask_passphrase
from gnnmed.terminal.stopping import stoppable
from gnnmed_server.arguments import HOME, ServerHome

app = typer.Typer()

_NOTICE_SECONDS = 14 * 86400


@app.command()
def init(
    address: Annotated[str, Argument(help="The host and port that sites will dial.")],
    certificate_days: Annotated[
        float,
        Option(min=0.001, max=3650, callback=a_number, help="The term of a site's certificate."),
    ] = 365,
    home: ServerHome = HOME,
) -> None:
    """Make the coordinator's folder and the consortium's certificate authority."""
    from gnnmed.link.certificates import fingerprint
    from gnnmed_server.coordinator import Coordinator

    coordinator = Coordinator.create(home, address, certificate_days=certificate_days)
    authority = fingerprint(coordinator.authority.certificate)
    say(f"Made {coordinator.folder}. The authority is {authority}.")


@app.command()
def invite(
    site: Annotated[str, Argument(help="The site's name.")],
    out: Annotated[Path | None, Option(dir_okay=False, help="By default SITE.invitation.")] = None,
    hours: Annotated[
        float, Option(min=0, max=8760, callback=a_number, help="How long it may be used.")
    ] = 72,
    replace: Annotated[
        bool, Option("--replace", help="For a site that lost its key, or was revoked.")
    ] = False,
    home: ServerHome = HOME,
) -> None:
    """Write an invitation, which one site can use once."""
    from gnnmed.storage.files import write_whole
    from gnnmed_server.coordinator import Coordinator

    coordinator, out = Coordinator(home), out or Path(f"{site}.invitation")
    if out.is_file():
        with out.open("rb") as stream:
            if b'"gnnmed-invitation-' not in stream.read(100):
                rule = "This file is not an invitation, and would be replaced."
                raise InputError(rule, file=out, mend="Choose another --out.")
    with coordinator.register.transaction():  # One that is not written voids no earlier one.
        invitation = coordinator.invite(site, term=timedelta(hours=hours), replace=replace)
        write_whole(out, invitation.model_dump_json(indent=2))
    say(f"Wrote {out}. Send it privately: whoever uses it first joins as {site}.")


@app.command()
def sites(as_json: AsJson = False, home: ServerHome = HOME) -> None:
    """List the sites that have joined. --json adds their keys."""
    from gnnmed_server.coordinator import Coordinator

    coordinator = Coordinator(home)
    running = coordinator.is_running
    rows = [
        {
            "name": name,
            "connected": bool(running and site["connected"]),
            "revoked": bool(site["revoked"]),
            "last_seen": moment(site["seen"]),
            "certificate_expires": moment(site["expires"]),
            "version": site["version"],
            **({key: site[key] for key in ("mask_key", "audit_key")} if as_json else {}),
        }
        for name, site in coordinator.register.sites().items()
    ]
    listing(rows, as_json=as_json, empty="No site has joined.")


@app.command()
def revoke(site: str, home: ServerHome = HOME) -> None:
    """Cancel a site's certificates and invitations, and cut its connection."""
    from gnnmed_server.coordinator import Coordinator

    Coordinator(home).revoke(site)
    say(f"Revoked {site}.")


@app.command()
def run(
    listen: Annotated[
        str | None, Option(help="HOST:PORT. By default the sites' port, on every interface.")
    ] = None,
    home: ServerHome = HOME,
) -> None:
    """Answer the sites and run the studies. After any stop, it goes on where it was."""
    from gnnmed_server.coordinator import Coordinator
    from gnnmed_server.supervisor import Supervisor

    log_to_stderr()
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    Supervisor(Coordinator(home)).run(listen, stop)


@app.command()
def log(as_json: AsJson = False, home: ServerHome = HOME) -> None:
    """List connections, refusals, lost rounds and the course of studies."""
    from gnnmed_server.coordinator import Coordinator

    events = Coordinator(home).register.rows("SELECT time, text FROM events ORDER BY number")
    rows = [{"time": moment(seconds), "event": text} for seconds, text in events]
    listing(rows, as_json=as_json, empty="Nothing is logged.")


@app.command()
def health(as_json: AsJson = False, home: ServerHome = HOME) -> None:
    """For monitoring: exit with status 1 if anything needs attention."""
    from gnnmed_server.coordinator import Coordinator

    coordinator = Coordinator(home)
    problems = coordinator.ailments()
    for study in coordinator.register.studies(live=True).values():
        if study["state"] == "waiting":
            problems.append(f"{study['name']} is waiting. {study['detail']}")
    for name, site in coordinator.register.sites().items():
        if site["expires"] and site["expires"] < time.time() + _NOTICE_SECONDS:
            problems.append(f"The certificate of {name} expires at {moment(site['expires'])}.")
    verdict(problems, as_json=as_json)


@app.command()
@stoppable()
def backup(
    out: Annotated[Path, Argument(help="The encrypted archive to write.")],
    passphrase_file: PassphraseFile = None,
    home: ServerHome = HOME,
) -> None:
    """Save the authority, the register and the results. The coordinator may be running."""
    from gnnmed_server.coordinator import Coordinator

    Coordinator(home).backup(out, lambda: ask_passphrase(passphrase_file, new=True))
    say(f"Wrote {out}. Keep its passphrase somewhere else: nothing opens it without that.")


@app.command()
@stoppable()
def restore(
    archive: Annotated[Path, Argument(help="From `gnnmed server backup`.")],
    passphrase_file: PassphraseFile = None,
    unencrypted: Unencrypted = False,
    home: ServerHome = HOME,
) -> None:
    """Make a coordinator's folder from a backup. Unfinished studies fail."""
    from gnnmed_server.coordinator import Coordinator

    passphrase = None if unencrypted else lambda: ask_passphrase(passphrase_file, new=False)
    restored = Coordinator.restore(archive, passphrase, home)
    members = restored.register.sites()
    admitted = ", ".join(name for name, site in members.items() if not site["revoked"])
    say(f"Restored. These sites may connect: {admitted or 'none'}.")
    say("Revoke again any that you revoked or replaced after the backup was made.")
