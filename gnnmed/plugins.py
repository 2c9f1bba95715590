"""Kinds that do not come with gnnmed.

A site runs only installed code, which an entry point names. The simulator may also run a file, and
only `load_study(..., run_files=True)` asks for that: a study that arrives in a message or inside a
model file can name a file, but never causes it to be read.
"""

import hashlib
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import EntryPoint, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

_allowed: ContextVar[Collection[str] | None] = ContextVar("allowed", default=None)


@contextmanager
def only(names: Collection[str] | None) -> Iterator[None]:
    """Reading a study runs its plug-ins. In this block it may run these alone, or any if None."""
    token = _allowed.set(names)
    try:
        yield
    finally:
        _allowed.reset(token)


def allowed() -> Collection[str] | None:
    return _allowed.get()


def require_allowed(name: str) -> None:
    if (names := allowed()) is not None and name not in names:
        raise ValueError(
            f"The study uses a plug-in that the policy does not allow: {name}. If you have checked "
            "its code, add it to plugins in the site's policy.toml, or with no site pass --plugin."
        )


def installed(group: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=group)}


def names_a_file(kind: str) -> bool:
    return re.fullmatch(r".+\.py:\w+", kind) is not None


def load_installed(entry: EntryPoint) -> Any:
    try:
        return entry.load()
    except Exception as error:
        rule = f'The plug-in "{entry.name}" ({entry.value}) cannot be loaded: {error!r}.'
        raise ValueError(f"{rule} Install it again.") from None


def load_from_file(kind: str, folders: Sequence[Path]) -> Any:
    """What `file.py:Name` names. The file is looked for in `folders`, in their order."""
    file, _, name = kind.rpartition(":")
    path = next((folder / file for folder in folders if (folder / file).is_file()), None)
    if path is None:
        raise ValueError(f'"{file}" is not in {" or ".join(map(str, folders))}. Mend the path.')
    alias = f"gnnmed_plugin_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]}"
    spec = spec_from_file_location(alias, path)
    assert spec and spec.loader
    module = sys.modules[alias] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise ValueError(f"{path} cannot be run: {error!r}.") from None
    if not hasattr(module, name):
        raise ValueError(f'{path} defines no "{name}". Write {file}:Class.')
    return getattr(module, name)
