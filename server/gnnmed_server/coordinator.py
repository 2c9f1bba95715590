"""The coordinator's folder, and what its operator does to the consortium.

server.json      the address that sites dial
authority.pem    the certificate authority, with its key
register.sqlite  sites, certificates, studies and events
public/          the studies' public files
studies/DIGEST/  agreement.json; journal/ while it runs; then released.json and the model
"""

import json
import re
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from gnnmed.errors import InputError, nearest
from gnnmed.link import certificates, wire
from gnnmed.storage.backup import Passphrase
from gnnmed.storage.files import write_whole
from gnnmed.storage.home import Home
from gnnmed.terminal.console import pick
from gnnmed_server.register import Register

_ADDRESS = re.compile(r"([A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?|\[[0-9a-fA-F:]+\]):(\d{1,5})")


def split_address(address: str) -> tuple[str, int]:
    if not (parts := _ADDRESS.fullmatch(address)) or not 0 < int(parts[3]) < 65536:
        mend = "Write, say, coordinator.example.org:8443."
        raise InputError(f'"{address}" is not a host and a port.', mend=mend)
    return parts[1].strip("[]"), int(parts[3])


class Coordinator(Home):
    ROLE, NEEDED = "server", ("address",)

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.address: str = self.settings["address"]
        self.authority = certificates.Authority((self.folder / "authority.pem").read_text())
        self.register = Register(self.folder / "register.sqlite")
        self.public = self.subfolder("public")

    @classmethod
    def create(cls, folder: Path, address: str, *, certificate_days: float = 365) -> Self:
        if split_address(address)[0] in ("0.0.0.0", "::"):
            mend = "Give this machine's name or address as the sites see it."
            raise InputError(f"No site can dial {address}.", mend=mend)
        with cls.making(folder) as draft:
            authority = certificates.Authority.create()
            write_whole(draft / "authority.pem", authority.credential, durable=True)
            Register.create(draft / "register.sqlite").close()
            settings = cls.describe(address=address, certificate_days=certificate_days)
            write_whole(draft / "server.json", settings, durable=True)
        return cls(folder)

    def study_folder(self, digest: str) -> Path:
        return self.subfolder("studies", digest)

    def find(self, wanted: str, *, live: bool = True) -> str:
        """Of studies with one name, a live one is meant, or else the last."""
        studies = self.register.studies()
        named = [digest for digest, study in studies.items() if study["name"] == wanted]
        current = [d for d in named if live and studies[d]["state"] not in wire.OVER]
        return pick(
            wanted, {d: s["name"] for d, s in studies.items()}, prefer=current or named[-1:]
        )

    def invite(self, site: str, *, term: timedelta, replace: bool = False) -> wire.Invitation:
        if not re.fullmatch(wire.NAME, site):
            raise InputError(f'"{site}" cannot be a name.', mend=wire.NAME_RULE)
        if alike := [s for s in self.register.sites() if s != site and s.lower() == site.lower()]:
            rule = f'"{site}" differs only in case from "{alike[0]}", which has joined.'
            raise InputError(rule, mend="Spell it the same, or choose another name.")
        if site in self.register.sites() and not replace:
            mend = "If it has lost its key or was revoked, pass --replace."
            raise InputError(f"{site} has joined already.", mend=mend)
        key, until = certificates.new_key(), datetime.now(UTC) + term
        certificate = self.authority.certify_site(site, key.public_key(), until)
        with self.register.transaction():
            self.register.void(site, "was replaced by a newer one", kind="invitation")
            fingerprint = certificates.fingerprint(certificate)
            self.register.certify(fingerprint, site, "invitation", until.timestamp())
            self.register.note(f"Invited {site}.")
        return wire.Invitation(
            site=site,
            address=self.address,
            authority=self.authority.certificate,
            credential=certificates.key_text(key) + certificate,
        )

    def enrol(self, fingerprint: str, enrolment: wire.Enrolment) -> wire.Enrolled:
        """An invitation ends a site's other certificates. A renewal lets them run out."""
        register, key = self.register, certificates.requested_key(enrolment.request)
        until = datetime.now(UTC) + timedelta(days=self.settings["certificate_days"])
        with register.transaction():
            site, kind = register.admit(fingerprint, invited=True)
            owed = 0.0, 0.0
            if kind == "invitation":
                register.void(site, "has been used", kind="invitation")
                register.void(site, "was replaced")
                owed = register.seat(site, enrolment.audit_key)
            issued = self.authority.certify_site(site, key, until)
            register.certify(
                certificates.fingerprint(issued), site, "certificate", until.timestamp()
            )
            register.note(
                f"{site} {'joined' if kind == 'invitation' else 'renewed its certificate'}."
            )
        return wire.Enrolled(certificate=issued, owed=owed)

    def revoke(self, site: str) -> None:
        known = [name for (name,) in self.register.rows("SELECT DISTINCT site FROM certificates")]
        if site not in known:
            raise InputError(f'No site is called "{site}". {nearest(site, known)}')
        with self.register.transaction() as db:
            self.register.void(site, "is revoked")
            db.execute("UPDATE sites SET revoked = 1 WHERE name = ?", (site,))
            self.register.note(f"Revoked {site}.")

    def file_for(self, site: str, wanted: wire.Wanted) -> Path | None:
        """A study's files go to its roster, and its model to those who approved it."""
        if not (study := self.register.studies(site).get(wanted.study)):
            return None
        if wanted.item == "agreement":
            return self.study_folder(wanted.study) / "agreement.json"
        if wanted.item == "model":
            stances = {seat["site"]: seat["stance"] for seat in self.register.roster(wanted.study)}
            earned = study["state"] == "finished" and stances[site] in ("approved", "ended")
            return self.study_folder(wanted.study) / "model.safetensors" if earned else None
        name = json.loads(study["files"]).get(wanted.item)
        return name and self.public / wanted.item / name

    def drop_journal(self, digest: str) -> None:
        shutil.rmtree(self.study_folder(digest) / "journal", ignore_errors=True)

    def backup(self, out: Path, passphrase: Passphrase) -> None:
        kept = ["authority.pem", "public/*/*", "studies/*/*.json", "studies/*/*.safetensors"]
        self.back_up(out, passphrase, self.register, kept)

    @classmethod
    def restore(cls, backup: Path, passphrase: Passphrase | None, folder: Path) -> Self:
        """Sites may have answered rounds that the backup never saw, so no study is resumed."""
        with cls.restoring(backup, passphrase, folder) as draft:
            register = cls(draft).register
            register.note("Restored from a backup.")
            for digest in register.studies(live=True):
                register.move(digest, "failed", "The coordinator was restored. Submit it again.")
            register.rows("UPDATE sites SET connected = 0")
            register.rows(
                "UPDATE certificates SET void = 'is older than the coordinator''s restoration' "
                "WHERE kind = 'invitation' AND void IS NULL"
            )
            register.close()
        return cls(folder)
