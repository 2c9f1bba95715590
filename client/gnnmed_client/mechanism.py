"""A digest of the code that makes releases, so that an upgrade cannot change them unasked."""

import inspect
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import gnnmed
import gnnmed_client
from gnnmed.registry import plugins_in
from gnnmed.sources import digest_of, files_digest, library_version, package_digest

_ASIDE = re.compile(r"gnnmed\.cli$|gnnmed\.report\.(?!overlays|__init__)|gnnmed_client\.commands\.")
"""No running site uses these. All the rest is covered, so a new module cannot be overlooked."""
_LIBRARIES = "cryptography numpy opacus safetensors scipy torch torch_geometric"
_KNOWN = {"gnnmed", "pydantic", *_LIBRARIES.split()}


def covered() -> dict[str, Path]:
    """The modules that an approval is for, with their files."""
    roots = [Path(package.__path__[0]) for package in (gnnmed, gnnmed_client)]
    modules = {
        ".".join(file.relative_to(root.parent).parts).removesuffix(".py"): file
        for root in roots
        for file in sorted(root.rglob("*.py"))
    }
    return {name: file for name, file in modules.items() if not _ASIDE.match(name)}


@cache
def installed() -> str:
    """Of the code as it was when this process first asked."""
    return digest_of([files_digest(covered().values()), *map(library_version, _LIBRARIES.split())])


def mechanism(study: object) -> str:
    """Of the installed code, with the packages of a study's plug-ins."""
    modules = [cls.__module__ for cls in _plugin_classes(study)]
    own = [module for module in modules if module.partition(".")[0] not in _KNOWN]
    return installed() + (f"+{digest_of(map(package_digest, own))}" if modules else "")


def is_installed(approved: str) -> bool:
    """Plug-ins aside, which only loading the study can check."""
    return approved.startswith(installed())


def _plugin_classes(study: object) -> Iterator[type]:
    for part in plugins_in(study):
        for cls in type(part).__mro__:  # A plain torch module is held by a class made for it.
            yield from (cls, *filter(inspect.isclass, vars(cls).values()))
