"""A site's folder.

site.json        its name, and where its anchor is
policy.toml      the limits on studies; the one file to edit
peers.txt        the pinned keys
cohorts.json     where its cohort files are
link.json        the coordinator's address and certificate authority
keys/            mask.pem, audit.pem and link.pem
ledger.sqlite    approvals, releases and the audit log
public/          the studies' public files
studies/DIGEST/  offer.json, agreement.json, the approved records/, and model.safetensors
cache/ results/  made from patients' data, and purged when one withdraws
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import ValidationError

from gnnmed.errors import InputError
from gnnmed.link import wire
from gnnmed.link.certificates import key_text, read_key
from gnnmed.options import read_toml
from gnnmed.storage.backup import Passphrase
from gnnmed.storage.files import write_whole
from gnnmed.storage.home import Home, locked
from gnnmed.terminal.console import pick
from gnnmed_client.ledger import Ledger
from gnnmed_client.peers import peers_digest, peers_text, read_peers
from gnnmed_client.policy import Policy, default_policy_text, read_policy
from gnnmed_client.witness import Witness, default_anchors

if TYPE_CHECKING:
    from gnnmed_client.door import Door

_KEY_MENDS = {
    "mask": "Run `gnnmed site rekey`.",
    "audit": "Restore the folder from a backup.",
    "link": "Get an invitation from the coordinator, and run `gnnmed site join`.",
}


class Site(Home):
    ROLE, NEEDED = "site", ("name", "anchors")

    def __init__(self, folder: Path, *, as_found: bool = False) -> None:
        """A ledger that was rolled back is made safe at once, unless it is wanted `as_found`."""
        super().__init__(folder)
        self.name: str = self.settings["name"]
        self.public = self.subfolder("public")
        self.ledger = Ledger(self.folder / "ledger.sqlite")
        key = read_key(self.key("audit"))
        self.witness = Witness(self.ledger, key, Path(self.settings["anchors"]))
        if not as_found:
            self.witness.check()

    @classmethod
    def create(cls, folder: Path, name: str, anchors: Path | None = None) -> Self:
        if not re.fullmatch(wire.NAME, name):
            raise InputError(f'"{name}" cannot be a name.', mend=wire.NAME_RULE)
        settings = cls._settings(folder, name, anchors)
        with cls.making(folder) as draft:
            (draft / "keys").mkdir(mode=0o700)
            for file, text in {
                "keys/mask.pem": key_text(X25519PrivateKey.generate()),
                "keys/audit.pem": key_text(Ed25519PrivateKey.generate()),
                "policy.toml": default_policy_text(),
                "peers.txt": "",
                "cohorts.json": "{}",
                "site.json": settings,
            }.items():
                write_whole(draft / file, text, durable=True)
            Ledger.create(draft / "ledger.sqlite").close()
            site = cls(draft)
            keys = {"mask_key": site.mask_key, "audit_key": site.witness.public_key}
            site.ledger.note("created", site=name, **keys)
            site.ledger.close()
        return cls(folder)

    @classmethod
    def _settings(cls, folder: Path, name: str, anchors: Path | None) -> str:
        anchors = (anchors or default_anchors()).expanduser().resolve()
        if anchors.is_relative_to(folder.expanduser().resolve()):
            rule = "The anchor would be inside the site's folder, and go back in time with it."
            raise InputError(rule, file=anchors, mend="Name another folder with --anchors.")
        return cls.describe(name=name, anchors=str(anchors))

    def backup(self, out: Path, passphrase: Passphrase) -> None:
        """Patients' graphs are left out: a restored site ends the studies that used them."""
        kept = ["*.toml", "peers.txt", "cohorts.json", "link.json", "keys/*.pem", "public/*/*"]
        kept += ["studies/*/*.json", "studies/*/*.safetensors"]
        self.back_up(out, passphrase, self.ledger, kept)

    @classmethod
    def restore(
        cls, backup: Path, passphrase: Passphrase | None, folder: Path, anchors: Path | None = None
    ) -> Self:
        with cls.restoring(backup, passphrase, folder) as draft:
            settings = cls.read_settings(draft)
            earlier = Path(settings["anchors"])
            anchors = anchors or (earlier if earlier.is_dir() else None)
            write_whole(draft / "site.json", cls._settings(folder, settings["name"], anchors))
            site = cls(draft, as_found=True)
            site.ledger.recover("restored from a backup", site.witness.heads())
            site.ledger.close()
        return cls(folder)

    def key(self, name: str) -> str:
        path = self.folder / "keys" / f"{name}.pem"
        try:
            read_key(text := path.read_text())
        except (FileNotFoundError, ValueError, TypeError, UnsupportedAlgorithm):
            rule = "The key is missing or damaged."
            raise InputError(rule, file=path, mend=_KEY_MENDS[name]) from None
        return text

    def keep_key(self, name: str, text: str) -> None:
        write_whole(self.subfolder("keys") / f"{name}.pem", text, durable=True)

    @property
    def mask_key(self) -> str:
        return read_key(self.key("mask")).public_key().public_bytes_raw().hex()

    def rekey(self) -> None:
        """Open studies name the old key, so they end."""
        for digest in self.ledger.studies():
            self.ledger.end(digest, "the site's key was replaced")
        self.keep_key("mask", key_text(X25519PrivateKey.generate()))
        self.ledger.note("replaced its key", mask_key=self.mask_key)

    def lost_withdrawals(self) -> InputError | None:
        """Why no cohort may be read, while the site cannot tell who has withdrawn."""
        if not (lost := self.ledger.lost_withdrawals):
            return None
        mend = "Enter each from its receipt, with `gnnmed site withdraw PATIENT --again`."
        return InputError(f"Withdrawals that were lost with the ledger: {lost}.", mend=mend)

    @property
    def policy(self) -> Policy:
        return read_policy(self.folder / "policy.toml")

    @property
    def peers(self) -> dict[str, str]:
        return read_peers(self.folder / "peers.txt")

    def pin(self, path: Path, digest: str | None = None) -> dict[str, str]:
        """Trust the keys of a list, and no others."""
        peers = read_peers(path)
        mend = "Get the list that the consortium signed off, by a way other than the coordinator."
        if peers.get(self.name) != self.mask_key:
            rule = f"The list does not have this site's own line: {self.name} {self.mask_key}."
            raise InputError(rule, file=path, mend=mend)
        if digest is not None and digest.lower() != peers_digest(peers):
            rule = f"The list's digest is {peers_digest(peers)}, not {digest}."
            raise InputError(rule, file=path, mend=mend)
        self.ledger.note("pinned", peers=peers, digest=peers_digest(peers))
        write_whole(self.folder / "peers.txt", peers_text(peers), durable=True)
        return peers

    @property
    def cohorts(self) -> dict[str, dict[str, Any]]:
        return json.loads((self.folder / "cohorts.json").read_text("utf-8"))

    def add_cohort(self, name: str, file: Path, data: Path | None, rows_of: list[str]) -> None:
        content = read_toml(file)
        if "partition" in content or ("site" in content and not rows_of):
            rule = "This cohort stands for several sites, as in a simulation."
            mend = "Remove site and [partition], or name this site's values with --rows-of."
            raise InputError(rule, file=file, mend=mend)
        entry = {"file": str(file.resolve()), "data": data and str(data.resolve())}
        cohorts = self.cohorts | {name: entry | {"rows_of": rows_of}}
        write_whole(self.folder / "cohorts.json", json.dumps(cohorts, indent=2), durable=True)

    def study_folder(self, digest: str) -> Path:
        return self.subfolder("studies", digest)

    @property
    def offers(self) -> dict[str, wire.Offer]:
        """Every study that the site has heard of, as it last heard."""
        offers = {}
        for file in sorted(self.folder.glob("studies/*/offer.json"), key=os.path.getmtime):
            with suppress(ValidationError):  # It is only a copy, and the next news replaces it.
                offers[file.parent.name] = wire.Offer.model_validate_json(file.read_bytes())
        return offers

    @property
    def study_names(self) -> dict[str, str]:
        """By digest. The coordinator cannot rename a study that the site has decided on."""
        decided = {d: s["name"] for d, s in self.ledger.studies().items() if s["state"] != "lost"}
        return {digest: offer.name for digest, offer in self.offers.items()} | decided

    def find(self, wanted: str) -> str:
        live = [digest for digest, offer in self.offers.items() if offer.state not in wire.OVER]
        live += [d for d, study in self.ledger.studies().items() if study["state"] == "open"]
        return pick(wanted, self.study_names, prefer=live)

    @contextmanager
    def changing_records(self) -> Iterator[None]:
        """One command at a time. Afterwards no patient's file is left that the ledger disowns."""
        with locked(self.folder / "records.lock", seconds=60) as held:
            if not held:
                mend = "Finish it, and run this command again."
                raise InputError("An approval is under way in another terminal.", mend=mend)
            try:
                yield
            finally:
                for folder in list(self.folder.glob("studies/*/records")):
                    owned = {Path(row[2]).name for row in self.ledger.patients(folder.parent.name)}
                    for file in folder.glob("*"):
                        if file.name not in owned:
                            file.unlink(missing_ok=True)

    def purge(self, name: str) -> None:
        while (folder := self.folder / name).exists():
            with suppress(FileNotFoundError):  # The running site may be deleting there too.
                shutil.rmtree(folder)

    def door(self) -> "Door":
        from gnnmed.privacy.masks import Masker
        from gnnmed_client.door import Door  # It imports torch, which few commands need.

        masker = Masker(read_key(self.key("mask")))
        return Door(self.name, self.ledger, masker, self.public, batches=self.policy.allow_batches)
