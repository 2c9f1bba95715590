"""A backup's passphrase is typed unseen or read from a file: an argument would show in `ps`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gnnmed.errors import InputError

PassphraseFile = Annotated[
    Path | None,
    typer.Option(
        envvar="GNNMED_PASSPHRASE_FILE",
        exists=True,
        dir_okay=False,
        help="A file that holds the passphrase. By default it is asked for.",
    ),
]
Unencrypted = Annotated[
    bool, typer.Option("--unencrypted", help="Trust a backup that version 0.1.0 made.")
]


def ask_passphrase(file: Path | None, *, new: bool) -> str:
    """Spaces and line ends around it do not count, so a typed one matches a saved one."""
    if file:
        try:
            return file.read_text("utf-8-sig").strip()
        except UnicodeDecodeError:
            mend = "Save it as UTF-8."
            raise InputError("This is not UTF-8 text.", file=file, mend=mend) from None
    if not sys.stdin.isatty():
        rule = "Backups are encrypted, and there is no terminal to ask for the passphrase at."
        raise InputError(rule, mend="In a script, pass --passphrase-file.")
    return typer.prompt("Passphrase", hide_input=True, confirmation_prompt=new).strip()
