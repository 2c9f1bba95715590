"""Paths with names in them, which are filled in from a row or captured from the files on disk."""

import glob
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import Formatter

from gnnmed.readers.archives import array_names, in_archive


@dataclass(frozen=True)
class Pattern:
    """`{name}` and `*` stand for any text within one folder's or file's name.

    `{name:EXPRESSION}` stands for text that a regular expression matches.
    """

    text: str

    def __post_init__(self) -> None:
        try:
            self._expression({})
        except (ValueError, re.error) as error:
            raise ValueError(f'"{self.text}" is not a pattern: {error}.') from None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, name, _ in _pieces(self.text) if name))

    @property
    def captured(self) -> set[str]:
        """The names that say what they match, and so need not be columns."""
        return {name for _, name, rule in _pieces(self.text) if rule}

    def is_open(self, cells: Mapping[str, object]) -> bool:
        """Whether only the disk can say which files this names for a row."""
        return any(
            "*" in text or (name and name not in cells) for text, name, _ in _pieces(self.text)
        )

    def fill(self, cells: Mapping[str, str]) -> str:
        return "".join(
            text + (name and cells.get(name, "*")) for text, name, _ in _pieces(self.text)
        )

    def candidates(self, folder: Path) -> list[str]:
        """The sorted paths in `folder` that may match."""
        pieces = (
            glob.escape(t).replace("[*]", "*") + "*" * bool(n) for t, n, _ in _pieces(self.text)
        )
        wild = re.sub(r"\*+", "*", "".join(pieces))
        if not in_archive(Path(wild)):
            return sorted(glob.glob(wild, root_dir=folder))  # noqa: PTH207
        archives = glob.glob(wild.rpartition("/")[0], root_dir=folder)  # noqa: PTH207
        return sorted(f"{file}/{name}" for file in archives for name in array_names(folder / file))

    def matches(
        self, candidates: list[str], cells: Mapping[str, str]
    ) -> Iterator[tuple[str, dict[str, str]]]:
        """Each candidate that agrees with `cells`, and the names that it adds to them."""
        expression, new = self._expression(cells), [n for n in self.names if n not in cells]
        start = self.fill(cells).partition("*")[0]
        for at in range(bisect_left(candidates, start), len(candidates)):
            if not candidates[at].startswith(start):
                break
            if match := expression.fullmatch(candidates[at]):
                yield match[0], {name: match[f"n{at}"] for at, name in enumerate(new)}

    def _expression(self, cells: Mapping[str, str]) -> re.Pattern[str]:
        seen: list[str] = []
        expression = ""
        for text, name, rule in _pieces(self.text):
            expression += re.escape(text).replace(r"\*", "[^/]*")
            if name in cells:
                expression += re.escape(cells[name])
            elif name in seen:
                expression += f"(?P=n{seen.index(name)})"
            elif name:
                expression += f"(?P<n{len(seen)}>{rule or '[^/]+'})"
                seen.append(name)
        return re.compile(expression)


@cache
def _pieces(text: str) -> list[tuple[str, str, str]]:
    """Runs of plain text, each with the name and the expression that follow it."""
    pieces = list(Formatter().parse(text))
    if any(name == "" for _, name, _, _ in pieces):
        raise ValueError("braces need a name between them")
    return [(plain.replace("\\", "/"), name or "", rule or "") for plain, name, rule, _ in pieces]
