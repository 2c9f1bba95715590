"""An audit pack: a folder that shows anyone, on any machine, what a site approved and released.

log.jsonl            the audit log; its last entry has the ledger's totals
head.txt             the signed head
studies/DIGEST.json  each approved study
"""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from gnnmed.errors import InputError
from gnnmed.storage.files import draft_folder, file_digest, write_whole
from gnnmed_client import audit
from gnnmed_client.audit import Broken, Entry, Head, Totals
from gnnmed_client.site import Site

_FORMAT = "gnnmed-audit-pack-1"


def export(site: Site, out: Path) -> None:
    if out.exists():
        raise InputError("It exists already.", file=out, mend="Name a new folder.")
    ledger = site.ledger
    with draft_folder(out.parent, blame=out) as scratch:
        with ledger.change():
            epsilon, delta, costs = ledger.totals()
            ledger.note("exported", format=_FORMAT, totals=[audit.amount(epsilon), delta, costs])
            lines, head = ledger.lines(), site.witness.signed()
        (draft := scratch / "pack").mkdir(mode=0o700)
        (draft / "studies").mkdir()
        write_whole(draft / "log.jsonl", "".join(f"{line}\n" for line in lines))
        write_whole(draft / "head.txt", head)
        for digest in ledger.studies():
            if text := ledger.agreement(digest):
                write_whole(draft / "studies" / f"{digest}.json", text)
        draft.rename(out)


def verify(pack: Path, key: str) -> list[Entry]:
    """The log of a pack that is whole, and signed by the site with the audit key `key`."""
    try:
        public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
    except ValueError:
        mend = "Give the 64 digits that `gnnmed site status` shows at the site."
        raise InputError(f'"{key}" is not an audit key.', mend=mend) from None
    try:
        return _verified(pack, public)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise Broken("The site signed an entry that gnnmed would not write.") from None


def _verified(pack: Path, public: Ed25519PublicKey) -> list[Entry]:
    head = Head.verified((pack / "head.txt").read_bytes(), public)
    lines = (pack / "log.jsonl").read_text("utf-8", errors="replace").splitlines()
    entries = audit.verify(lines, [head])
    if len(entries) > head.number:
        raise Broken(f"The entries after {head.number} are not signed.")
    if not entries or entries[-1]["event"] != "exported":
        raise Broken("The log does not end as that of a pack does.")
    if (written := entries[-1].get("format")) != _FORMAT:
        rule = f"The pack has format {written!r}, and this gnnmed reads {_FORMAT!r}."
        raise InputError(rule, file=pack, mend="Upgrade gnnmed.")
    epsilon, delta, costs = entries[-1]["totals"]
    if not Totals(float(epsilon), delta, costs).agrees_with(audit.recompute(entries)):
        raise Broken("The ledger's totals differ from those of the log.")
    for entry in (entry for entry in entries if entry["event"] == "approved"):
        file, digest = pack / "studies" / f"{entry['study']}.json", entry["study"]
        if not file.is_file() or file_digest(file) != digest:
            raise Broken(f"The text of the study {digest[:12]} is missing or changed.")
        for query, cost in costs.get(digest, {}).items():
            if cost > entry["plan"][query]["allowance"] * (1 + 1e-6):
                raise Broken(f"The study {digest[:12]} spent more on {query} than was approved.")
    return entries
