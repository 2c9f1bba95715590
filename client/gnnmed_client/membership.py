"""A site's dealings with the coordinator, other than rounds."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.x509 import InvalidVersion

from gnnmed.errors import InputError
from gnnmed.link import certificates, wire
from gnnmed.link.dial import Barred, Line, Rebuffed, Unreachable
from gnnmed.public_file import keep_public_file
from gnnmed.storage.files import write_whole
from gnnmed_client.audit import Head
from gnnmed_client.retention import retire
from gnnmed_client.site import Site

log = logging.getLogger("gnnmed.site")

STANCES = {"open": "approved", "rejected": "rejected", "ended": "ended"}
"""What each state of a study in the ledger is called outside it."""
_LARGEST_INVITATION = 1 << 16


def link_of(site: Site) -> dict[str, str] | None:
    """The coordinator's address and authority, once the site has joined."""
    path = site.folder / "link.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else None


@contextmanager
def dial(site: Site) -> Iterator[Line]:
    if not (link := link_of(site)):
        raise InputError("The site has not joined a consortium.", mend="Run `gnnmed site join`.")
    with _dial(site, link["address"], link["authority"], site.key("link")) as line:
        yield line


@contextmanager
def _dial(site: Site, address: str, authority: str, credential: str) -> Iterator[Line]:
    """Either end's refusal goes into the audit log. What TLS would refuse is explained first."""
    try:
        if (end := certificates.end_of_term(credential)) + certificates.GRACE < datetime.now(UTC):
            raise Barred(f"The certificate expired on {end:%F}. Ask for a new invitation.")
        if not certificates.is_issued_by(credential, authority):
            raise Barred("The certificate is not from the consortium. Ask for a new invitation.")
        with Line(address, authority, credential) as line:
            yield line
    except (Barred, Rebuffed) as refusal:
        site.ledger.refused(why=str(refusal))
        raise


def join(site: Site, path: Path, *, move: bool = False) -> wire.Invitation:
    try:
        with path.open("rb") as stream:
            content = stream.read(_LARGEST_INVITATION).decode("utf-8-sig")
        invitation = wire.Invitation.model_validate_json(content)
        certificates.read_key(invitation.credential)
        certificates.fingerprint(invitation.credential)
        authority = certificates.fingerprint(invitation.authority)
    except (ValueError, TypeError, UnsupportedAlgorithm, InvalidVersion):
        rule = "This is not a whole invitation from this version's `gnnmed server invite`."
        raise InputError(rule, file=path, mend="Ask for it again.") from None
    if invitation.site != site.name:
        rule = f"The invitation is for {invitation.site}, and this site is {site.name}."
        raise InputError(rule, file=path, mend="Ask for one in this site's name.")
    if (earlier := link_of(site)) and earlier["authority"] != invitation.authority and not move:
        rule = f"The invitation is not from this site's coordinator, at {earlier['address']}."
        raise InputError(rule, file=path, mend="If the consortium has a new one, pass --move.")
    link = {"address": invitation.address, "authority": invitation.authority}
    with _dial(site, invitation.address, invitation.authority, invitation.credential) as line:
        credential, owed = _enrol(site, line)
    lost = Head(0, f"an earlier folder, at {owed}", *owed)
    if any(owed) and not site.ledger.reaches(lost):
        site.ledger.recover("joined in place of a folder that is lost", [lost])
    site.keep_key("link", credential)
    write_whole(site.folder / "link.json", json.dumps(link, indent=2), durable=True)
    site.ledger.note("joined", address=invitation.address, authority=authority)
    with dial(site) as line:
        sync(site, line)
    return invitation


def renew(site: Site, line: Line) -> None:
    site.keep_key("link", _enrol(site, line)[0])
    site.ledger.note("renewed its certificate")


def _enrol(site: Site, line: Line) -> tuple[str, tuple[float, float]]:
    """A new credential, whose key never leaves, and the (ε, δ) that the site is said to owe."""
    key = certificates.new_key()
    request = certificates.signing_request(key)
    enrolled = line.enrol(wire.Enrolment(request=request, audit_key=site.witness.public_key))
    try:
        certificates.fingerprint(enrolled.certificate)
    except ValueError:
        raise Rebuffed("The coordinator sent a misshapen certificate.") from None
    return certificates.key_text(key) + enrolled.certificate, enrolled.owed


def ask_news(site: Site, line: Line) -> wire.News:
    stances = {d: STANCES.get(study["state"]) for d, study in site.ledger.studies().items()}
    standing = {
        "mask_key": site.mask_key,
        "ledger": site.ledger.identity,
        "version": version("gnnmed"),
        "stances": {digest: stance for digest, stance in stances.items() if stance},
    }
    return line.sync(wire.Standing.model_validate(standing))


def sync(site: Site, line: Line) -> None:
    """Say where the site stands, check the lodged head, and learn what has become of studies."""
    retire(site)
    if site.witness.check((news := ask_news(site, line)).head):
        news = ask_news(site, line)
    known = site.offers
    for offer in news.offers:
        if offer != known.get(offer.study):
            file = site.study_folder(offer.study) / "offer.json"
            write_whole(file, offer.model_dump_json(), durable=True)
        if offer.study not in known and offer.state not in wire.OVER:
            log.info("The study %r (%s) awaits a decision.", offer.name, offer.study[:12])
        if offer.state in wire.OVER and site.ledger.state(offer.study) == "open":
            site.ledger.end(offer.study, f"the coordinator says that it is {offer.state}")
    retire(site)
    for offer in news.offers:
        if offer.state == "finished" and site.ledger.state(offer.study) == "ended":
            _fetch_model(site, line, offer.study)


def _fetch_model(site: Site, line: Line, digest: str) -> None:
    """One that cannot be had is asked for again next time, and holds up nothing else."""
    if not (model := site.study_folder(digest) / "model.safetensors").exists():
        try:
            write_whole(model, line.fetch(digest, "model"), durable=True)
            log.info("Received %s.", model)
        except Unreachable as error:
            log.warning("The model of %s has not arrived. %s", digest[:12], error)


def tell(site: Site) -> None:
    """`sync`, for a command that can do without it."""
    try:
        with dial(site) as line:
            sync(site, line)
    except (Unreachable, Barred, InputError) as error:
        retire(site)
        log.warning("Going on without the coordinator. %s", error)


def lodged_head(site: Site) -> str:
    """The coordinator's copy, if it can be had. Nothing is written, whatever the answer."""
    with suppress(Unreachable, Barred, InputError):
        if link := link_of(site):
            with Line(link["address"], link["authority"], site.key("link")) as line:
                return ask_news(site, line).head
    return ""


def fetch_study(site: Site, line: Line, digest: str) -> bytes:
    """A study's text, not yet checked. Its public files are put in place."""
    if digest not in site.offers:
        raise InputError("The coordinator no longer offers this study.")
    room = wire.LARGEST_PUBLIC_FILES
    for sha256, name in site.offers[digest].files.items():
        if not (site.public / sha256 / Path(name).name).is_file():
            content = line.fetch(digest, sha256)
            if hashlib.sha256(content).hexdigest() != sha256:
                raise Rebuffed(f"The public file {name!r} is not the one that the study pins.")
            if (room := room - len(content)) < 0:
                limit = wire.LARGEST_PUBLIC_FILES >> 20
                raise Rebuffed(f"The study's public files are past the limit of {limit} MiB.")
            keep_public_file(site.public, name, content)
    return line.fetch(digest, "agreement")
