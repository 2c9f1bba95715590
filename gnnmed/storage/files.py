"""Digests of files, and writes that are whole or absent."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gnnmed.errors import InputError
from gnnmed.terminal.stopping import scratch_folder, uninterrupted

_DRAFT = ".draft-"


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """A fault of the disk names the path that the user knows, not a temporary file beside it."""
    try:
        yield
    except OSError as error:
        error.filename, error.filename2 = str(path), None
        raise


@uninterrupted()
def write_whole(path: Path, content: bytes | str, *, durable: bool = False) -> None:
    """Write a file that only its owner can read, and that nobody ever sees half written."""
    with blaming(path), writing_whole(path, durable=durable) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def writing_whole(path: Path, *, durable: bool = False) -> Iterator[IO[bytes]]:
    """As `write_whole`, for content that comes in pieces."""
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(handle, "wb") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(handle)
        Path(name).replace(path)
        if durable:
            _sync_folder(path.parent)
    finally:
        Path(name).unlink(missing_ok=True)


@contextmanager
def draft_folder(within: Path, *, blame: Path) -> Iterator[Path]:
    """A scratch folder on the disk of `blame`, which is named in its place if that disk fails."""
    try:
        with scratch_folder(prefix=_DRAFT, within=within) as draft:
            yield draft
    except OSError as error:
        if not error.filename or any(p.startswith(_DRAFT) for p in Path(error.filename).parts):
            error.filename, error.filename2 = str(blame), None
        raise


@contextmanager
def drafting(out: Path, *, empty: bool = False) -> Iterator[Path]:
    """A place for files that reach `out` all together or not at all. `out` may have to be empty."""
    out.mkdir(parents=True, exist_ok=True)
    with draft_folder(out, blame=out) as draft:
        if empty and any(entry != draft for entry in out.iterdir()):
            raise InputError("The folder is not empty.", file=out, mend="Name a new one.")
        yield draft
        with uninterrupted():
            for file in sorted(filter(Path.is_file, draft.rglob("*"))):
                (place := out / file.relative_to(draft)).parent.mkdir(parents=True, exist_ok=True)
                file.replace(place)


def _sync_folder(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
