"""A backup: a zip archive, encrypted under a passphrase.

    gnnmed-backup-1, a line feed, a salt, a check | the archive, in AES-256-GCM | the tag

scrypt makes the key, the nonce and the check from the passphrase and the salt. The check tells a
wrong passphrase from a damaged file. Nothing is in the clear but in a `private` folder.
"""

import errno
import hmac
import os
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from gnnmed.errors import InputError
from gnnmed.storage.files import blaming, writing_whole

Passphrase = Callable[[], str]
"""Asked for only once all else is in order."""

SHORTEST_PASSPHRASE = 12

_FORMAT = b"gnnmed-backup-1\n"
_SALT = _CHECK = _TAG = 16
_WORK = 1 << 17
"""scrypt's N, which takes 128 MiB."""
_BLOCK = 1 << 20
_UNZIPPING = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def write_backup(
    out: Path, files: Mapping[str, Path], passphrase: Passphrase, *, private: Path
) -> None:
    """`files` are by their names in the archive."""
    with tempfile.TemporaryFile(dir=private) as clear:
        with zipfile.ZipFile(clear, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for name, file in files.items():
                archive.write(file, name)
        clear.seek(0)
        with blaming(out), writing_whole(out, durable=True) as sealed:
            _seal(clear, sealed, passphrase())


def read_backup(backup: Path, passphrase: Passphrase | None, private: Path) -> None:
    """Put a backup's files in `private`. None is unpacked until all is known to be authentic.

    With no `passphrase` it is a bare archive, as version 0.1.0 wrote, and is taken on trust.
    """
    with backup.open("rb") as sealed, tempfile.TemporaryFile(dir=private) as clear:
        if passphrase:
            _unseal(sealed, clear, passphrase, backup)
        try:
            with zipfile.ZipFile(clear if passphrase else sealed) as archive:
                archive.extractall(private)
        except _UNZIPPING as error:
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise  # The disk is at fault, not the archive.
            raise _not_whole(backup) from None


def _not_whole(backup: Path) -> InputError:
    mend = "Copy it again, or use an earlier one."
    return InputError("This is not a whole backup.", file=backup, mend=mend)


def _cipher(passphrase: str, salt: bytes) -> tuple[Cipher[modes.GCM], bytes]:
    secret = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
    keys = Scrypt(salt, 44 + _CHECK, _WORK, r=8, p=1).derive(secret)
    return Cipher(algorithms.AES256(keys[:32]), modes.GCM(keys[32:44])), keys[44:]


def _seal(clear: IO[bytes], sealed: IO[bytes], passphrase: str) -> None:
    if len(passphrase) < SHORTEST_PASSPHRASE:
        rule = f"A passphrase needs {SHORTEST_PASSPHRASE} characters or more."
        raise InputError(rule, mend="Use several random words.")
    cipher, check = _cipher(passphrase, salt := os.urandom(_SALT))
    encryptor = cipher.encryptor()
    sealed.write(_FORMAT + salt + check)
    while block := clear.read(_BLOCK):
        sealed.write(encryptor.update(block))
    sealed.write(encryptor.finalize() + encryptor.tag)


def _unseal(sealed: IO[bytes], clear: IO[bytes], passphrase: Passphrase, backup: Path) -> None:
    written = sealed.readline(40)
    if written.startswith(b"PK"):
        rule = "The file is not encrypted, so nothing shows that it is your own backup."
        raise InputError(rule, file=backup, mend="If you are sure, pass --unencrypted.")
    if written != _FORMAT and written.startswith(_FORMAT[:-2]):
        ours, theirs = (line.decode(errors="replace").strip() for line in (_FORMAT, written))
        rule = f"The backup has format {theirs!r}, and this gnnmed reads {ours!r}."
        raise InputError(rule, file=backup, mend="Upgrade gnnmed.")
    salt, check, held = sealed.read(_SALT), sealed.read(_CHECK), sealed.read(_TAG)
    if written != _FORMAT or len(held) < _TAG:
        raise _not_whole(backup)
    cipher, expected = _cipher(passphrase(), salt)
    if not hmac.compare_digest(check, expected):
        mend = "Nothing opens a backup but the passphrase that it was made with."
        raise InputError("The passphrase is wrong.", file=backup, mend=mend)
    decryptor = cipher.decryptor()
    while block := sealed.read(_BLOCK):
        held += block
        clear.write(decryptor.update(held[:-_TAG]))
        held = held[-_TAG:]
    try:
        clear.write(decryptor.finalize_with_tag(held))
    except InvalidTag:
        raise _not_whole(backup) from None
