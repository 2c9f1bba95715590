"""Errors that are shown to users as they are, without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

_SHOWN = 25


class InputError(Exception):
    """Bad input: the file, the place in it, the rule that it breaks and how to mend it."""

    def __init__(
        self, rule: str, *, file: Path | str | None = None, place: str = "", mend: str = ""
    ) -> None:
        super().__init__(rule)
        self.rule, self.file, self.place, self.mend = rule, file, place, mend

    def __str__(self) -> str:
        where = ", ".join(str(part) for part in (self.file, self.place) if part)
        return (f"{where}: " if where else "") + f"{self.rule} {self.mend}".strip()


class InputErrors(InputError):
    """Several faults, reported together."""

    def __init__(self, problems: Sequence[InputError], *, mend: str = "") -> None:
        lines = [f"  {problem}" for problem in problems[:_SHOWN]]
        if len(problems) > _SHOWN:
            lines.append(f"  … and {len(problems) - _SHOWN} more.")
        text = "\n".join([f"{len(problems)} problems:", *lines])
        super().__init__(f"{text if len(problems) > 1 else problems[0]}\n{mend}")
        self.problems = list(problems)


class StudyError(Exception):
    """A study that could not be finished, although its files were sound."""


def nearest(word: object, choices: Iterable[object]) -> str:
    """A sentence that offers the valid name closest to `word`, and lists short sets in full."""
    names = {str(choice).casefold(): str(choice) for choice in choices}
    if not names:
        return ""
    closest = get_close_matches(str(word).casefold(), names, n=1, cutoff=0)[0]
    listing = f" Valid: {', '.join(names.values())}." if 1 < len(names) <= 60 else ""
    return f'Did you mean "{names[closest]}"?{listing}'
