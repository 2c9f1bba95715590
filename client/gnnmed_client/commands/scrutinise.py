"""`gnnmed site log`, `verify`, `audit-pack` and `report`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gnnmed.errors import InputError, StudyError
from gnnmed.terminal.console import AsJson, cell, facts, listing, print_json, say, strict_json
from gnnmed_client.arguments import HOME, SiteHome, StudyName

app = typer.Typer()

_SHOWN = ("name", "round", "query", "bytes", "epsilon", "by", "ethics", "address", "why")


@app.command()
def log(
    study: Annotated[str | None, Argument(help="Only this study's entries.")] = None,
    as_json: AsJson = False,
    home: SiteHome = HOME,
) -> None:
    """List every approval, refusal and release. --json gives the entries whole."""
    from gnnmed_client.site import Site

    site = Site(home, as_found=True)
    entries = site.ledger.entries(study and site.find(study))
    rows = [
        {
            **{name: entry.get(name, "") for name in ("number", "time", "event", "study")},
            "detail": ", ".join(f"{k} {cell(entry[k])}" for k in _SHOWN if entry.get(k)),
        }
        for entry in entries
    ]
    listing(entries if as_json else rows, as_json=as_json, empty="Nothing is logged.")


@app.command()
def verify(
    pack: Annotated[Path | None, Argument(help="An audit pack. By default the site's log.")] = None,
    key: Annotated[str | None, Option(help="The audit key of the pack's site.")] = None,
    as_json: AsJson = False,
    home: SiteHome = HOME,
) -> None:
    """Check that an audit log is whole and signed, and recompute the budget from it."""
    from gnnmed_client import audit
    from gnnmed_client import pack as packs
    from gnnmed_client.membership import lodged_head
    from gnnmed_client.site import Site

    if (pack is None) != (key is None):
        mend = "Get it from the site or the coordinator, not from the pack, and pass it as --key."
        raise InputError("A pack is verified with its site's audit key.", mend=mend)
    try:
        if pack and key:
            entries = packs.verify(pack, key)
        else:
            site = Site(home, as_found=True)
            entries = site.witness.verify(lodged_head(site))
    except audit.Broken as broken:
        raise StudyError(f"The audit log fails verification. {broken}") from None
    totals, events = audit.recompute(entries), [entry["event"] for entry in entries]
    summary = {
        "verified": True,
        "site": entries[0].get("site"),
        "entries": len(entries),
        "last_entry": entries[-1]["time"],
        "approvals": events.count("approved"),
        "releases": events.count("released"),
        "refusals": events.count("refused"),
        "entries_were_lost_before": [e["number"] for e in entries if e.get("lost_heads")],
        "epsilon": totals.epsilon,
        "delta": totals.delta,
    }
    (print_json if as_json else facts)(summary)


@app.command()
def audit_pack(
    out: Annotated[Path, Argument(help="The folder to make.")], home: SiteHome = HOME
) -> None:
    """Export the signed audit log and the approved studies. No patient's data is in them."""
    from gnnmed_client import audit, pack
    from gnnmed_client.site import Site

    site = Site(home)
    try:
        site.witness.verify()
    except audit.Broken as broken:
        raise StudyError(f"The audit log fails verification. {broken}") from None
    pack.export(site, out)
    say("On any machine:", f"gnnmed site verify {out} --key {site.witness.public_key}")


@app.command()
def report(
    study: StudyName,
    out: Annotated[
        Path | None, Option(file_okay=False, help="A folder. By default in the site's `results`.")
    ] = None,
    home: SiteHome = HOME,
) -> None:
    """Write a page for the ethics board: what left the site, and how the model does here."""
    from gnnmed.storage.results import write_results
    from gnnmed_client.membership import tell
    from gnnmed_client.site import Site
    from gnnmed_client.statement import statement, statement_page

    site = Site(home)
    tell(site)
    figures = statement(site, site.find(study))
    out = out or site.subfolder("results", figures["study"][:12])
    page = ("report.html", statement_page(figures))
    write_results(out, "gnnmed site report", strict_json(figures), [page])
    say(f"Wrote {out / 'report.html'}.")
