"""A digest of the code that makes releases, so that an upgrade cannot change them unasked."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path

import gnnmed
from gnnmed.registry import plugins_in

_OWN = ("app.py", "approval.py", "door.py", "ledger.py", "workbench.py")
_ASIDE = {"cli.py", "readers", "report", "terminal"}
"""Parts of the library that play no part between approved records and a reply."""
_LIBRARIES = ("cryptography", "numpy", "opacus", "scipy", "torch", "torch-geometric")


@cache
def installed() -> str:
    """Of the code as it was when this process first asked."""
    root = Path(gnnmed.__file__).parent
    files = [f for f in sorted(root.rglob("*.py")) if f.relative_to(root).parts[0] not in _ASIDE]
    files += [Path(__file__).with_name(name) for name in _OWN]
    return _digest([*(file.read_text("utf-8") for file in files), *map(version, _LIBRARIES)])


def mechanism(study: object) -> str:
    """Of the installed code, with the modules of a study's plug-ins."""
    plugins = list(map(_source, _plugin_classes(study)))
    return installed() + (f"+{_digest(plugins)}" if plugins else "")


def is_installed(approved: str) -> bool:
    """Plug-ins aside, which only loading the study can check."""
    return approved.startswith(installed())


def _plugin_classes(study: object) -> Iterator[type]:
    for part in plugins_in(study):
        for cls in type(part).__mro__:  # A plain torch module is held by a class made for it.
            yield from (cls, *filter(inspect.isclass, vars(cls).values()))


@cache
def _source(cls: type) -> str:
    file = getattr(inspect.getmodule(cls), "__file__", None)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else ""


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()
