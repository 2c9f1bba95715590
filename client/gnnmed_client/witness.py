"""Noticing a ledger that has gone back in time.

The signed head of the audit log is kept in two places outside the site's folder: an anchor file on
this machine, and the coordinator. The coordinator's copy is encrypted afresh each time, so that it
cannot tell when the log grows for a reason of the site's own, such as a patient's withdrawal.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from gnnmed.errors import InputError
from gnnmed.storage.files import write_whole
from gnnmed_client import audit
from gnnmed_client.audit import Broken, Entry, Head
from gnnmed_client.ledger import Ledger

log = logging.getLogger("gnnmed.site")

_PADDED, _NONCE = 320, 12


def default_anchors() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "gnnmed"


class Witness:
    def __init__(self, ledger: Ledger, key: Ed25519PrivateKey, anchors: Path) -> None:
        self._ledger, self._key, self._public = ledger, key, key.public_key()
        self.public_key = self._public.public_bytes_raw().hex()
        self._anchor = anchors / f"{self.public_key[:32]}.head"
        derive = HKDF(SHA256(), 32, salt=None, info=b"gnnmed lodged head").derive
        self._cipher = AESGCM(derive(key.private_bytes_raw()))
        self._file = ledger.path.stat()
        ledger.witness = self._advance

    def signed(self) -> bytes:
        return self._ledger.head().signed(self._key)

    def sealed(self) -> str:
        """The head, for the coordinator to keep."""
        nonce = os.urandom(_NONCE)
        return (nonce + self._cipher.encrypt(nonce, self.signed().ljust(_PADDED), None)).hex()

    def heads(self, lodged: str = "") -> list[Head]:
        """The anchor's and the coordinator's, as far as they are this site's own."""
        heads = []
        with suppress(FileNotFoundError, Broken):
            heads.append(Head.verified(self._anchor.read_bytes(), self._public))
        with suppress(ValueError, InvalidTag, Broken):
            sealed = bytes.fromhex(lodged)
            signed = self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], None)
            heads.append(Head.verified(signed, self._public))
        return heads

    def check(self, lodged: str = "") -> bool:
        """Whether the ledger had been rolled back. If so its studies are now ended and charged."""
        path = self._ledger.path
        if not (path.exists() and os.path.samestat(path.stat(), self._file)):
            raise InputError("The ledger was removed or replaced while in use.", file=path)
        if all(map(self._ledger.reaches, heads := self.heads(lodged))):
            return False
        self._ledger.recover("the ledger is older than a head that this site signed", heads)
        log.error(
            "The ledger has been rolled back. Every open study is ended, and all that the missing "
            "entries reserved is charged. See `gnnmed site budget`."
        )
        return True

    def verify(self, lodged: str = "") -> list[Entry]:
        """The log's entries, if it is as it was signed and the ledger agrees with it."""
        if not (heads := self.heads(lodged)):
            raise Broken(f"No signed head is at hand: {self._anchor} is missing.")
        with self._ledger.snapshot():
            entries, totals = audit.verify(self._ledger.lines(), heads), self._ledger.totals()
        if not totals.agrees_with(audit.recompute(entries)):
            raise Broken("The ledger's totals differ from those of the log.")
        return entries

    def _advance(self, head: Head) -> None:
        """An anchor that shows a loss stays until the ledger has made up for it."""
        if all(map(self._ledger.reaches, self.heads())):
            self._anchor.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self._anchor, head.signed(self._key))
