"""The `gnnmed` command. Commands import torch only once they run, so help answers at once."""

import io
import pkgutil
import sqlite3
import sys
from importlib import import_module
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from gnnmed.errors import InputError, StudyError, from_system
from gnnmed.terminal import catalogue


def command_group(package: str, *, name: str, help: str) -> typer.Typer:
    """Gather the `app` of every module in `package` under one name."""
    group = typer.Typer(name=name, help=help, no_args_is_help=True)
    for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        group.add_typer(import_module(module.name).app)
    return group


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gnnmed {version('gnnmed')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train graph neural networks across hospitals, with patient-level differential privacy."""


def main(arguments: list[str] | None = None) -> None:
    # Typer's own tracebacks print local variables, which here may hold patients' data.
    app = typer.Typer(
        callback=_root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    app.add_typer(catalogue.app)
    for entry in entry_points(group="gnnmed.commands"):
        app.add_typer(entry.load())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every locale can spell ε.
    try:
        app(arguments, prog_name="gnnmed")
    except (InputError, StudyError, OSError, sqlite3.DatabaseError) as error:
        said = from_system(error) if isinstance(error, OSError) else error
        typer.echo(f"Error: {said}", err=True)
        raise SystemExit(1 if isinstance(error, StudyError) else 2) from None
