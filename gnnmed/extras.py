"""Libraries that only some sites need, imported when a file calls for them."""

from importlib import import_module
from typing import Any, Literal

from gnnmed.errors import InputError


class MissingExtra(InputError):
    """A fault of the installation, so never a reason to skip a record."""


def require(module: str, extra: Literal["fmri", "signals", "imaging", "cluster"]) -> Any:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        rule = f'These files need the package "{error.name}", which is not installed.'
        mend = f'In your clone of gnnmed, run: pip install ".[{extra}]"'
        raise MissingExtra(rule, mend=mend) from None
