"""Digests of installed code, as it was when this process first asked."""

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path


def digest_of(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def files_digest(files: Iterable[Path]) -> str:
    return digest_of(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)


def package_digest(module: str) -> str:
    """Of every source file in the package that an imported module is in, or of a lone module."""
    package = sys.modules.get(module.partition(".")[0])
    file = getattr(package, "__file__", None) or getattr(sys.modules.get(module), "__file__", None)
    return _tree_digest(Path(file)) if file else ""


@cache
def _tree_digest(top: Path) -> str:
    return files_digest(sorted(top.parent.rglob("*.py")) if top.name == "__init__.py" else [top])


@cache
def library_version(library: str) -> str:
    """Empty if it is not installed."""
    try:
        return version(library)
    except PackageNotFoundError:
        return ""
