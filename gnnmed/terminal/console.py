"""What the administrators' commands print. Text from elsewhere cannot steer the terminal."""

import json
import logging
import math
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from gnnmed.errors import InputError

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_SHORT = 12


def say(*lines: str) -> None:
    for line in lines:
        typer.echo(plain(line))


def plain(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def confirm(question: str) -> None:
    """Go on only if the user says yes."""
    try:
        agreed = typer.confirm(question)
    except typer.Abort:
        if sys.stdin.isatty():
            raise
        raise InputError(
            "There is no terminal to ask at.", mend="In a script, pass --yes."
        ) from None
    if not agreed:
        raise typer.Abort


def a_number(value: float) -> float:
    """For an option with a range, which NaN would pass."""
    if math.isnan(value):
        raise typer.BadParameter("nan is not a number.")
    return value


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def strict_json(value: Any) -> Any:
    """An infinite number becomes the text "inf"."""
    return json.loads(json.dumps(value), parse_constant=lambda name: str(float(name)))


def print_json(value: Any) -> None:
    typer.echo(json.dumps(strict_json(value), indent=2))


def listing(rows: Sequence[Mapping[str, Any]], *, as_json: bool = False, empty: str = "") -> None:
    """A table, in which a column named `study` shows only the start of each digest."""
    if as_json:
        return print_json(rows)
    if not rows:
        return say(empty)
    table = [[name.replace("_", " ").upper() for name in rows[0]]]
    table += [[short(v) if k == "study" else cell(v) for k, v in row.items()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return say(*("  ".join(map(str.ljust, row, widths)).rstrip() for row in table))


def facts(values: Mapping[str, Any]) -> None:
    width = max(map(len, values)) + 2
    say(*(k.replace("_", " ").capitalize().ljust(width) + cell(v) for k, v in values.items()))


def cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}" if math.isfinite(value) else "∞"
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value)) or "-"
    return "-" if value is None or value == "" else plain(str(value))


def short(digest: str) -> str:
    return digest[:_SHORT]


def moment(seconds: float | None) -> str | None:
    if seconds is None or not math.isfinite(seconds):
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def pick(wanted: str, names: Mapping[str, str], *, prefer: Sequence[str] = ()) -> str:
    """The digest of the study that a user means by the start of a digest, or by a name."""
    found = [digest for digest in names if len(wanted) >= 6 and digest.startswith(wanted)]
    found = found or [digest for digest, name in names.items() if name == wanted]
    found = [digest for digest in found if digest in prefer] or found
    if len(found) == 1:
        return found[0]
    known = ", ".join(f"{short(d)} ({plain(names[d])})" for d in found or list(names)[-10:])
    rule = f'{"Several studies are" if found else "No study is"} called "{wanted}".'
    raise InputError(rule, mend=f"Give one of these: {known}." if known else "")


def verdict(problems: Sequence[str], *, as_json: bool) -> None:
    """End a health check, with status 1 if anything is wrong."""
    if as_json:
        print_json({"healthy": not problems, "problems": problems})
    else:
        say(*problems or ["Healthy."])
    raise typer.Exit(bool(problems))


def log_to_stderr() -> None:
    """For the commands that run for ever."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log = logging.getLogger("gnnmed")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
