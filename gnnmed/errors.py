"""Errors that are shown to users as they are, without a traceback."""

import errno
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

_SHOWN = 25
_FULL, _DENIED = "Free some space, or write elsewhere.", "Choose a place that this user may use."
_MENDS = {
    errno.ENOENT: "Check the path.",
    errno.EISDIR: "Name a file.",
    errno.ENOTDIR: "Part of the path is a file. Check it.",
    errno.EEXIST: "Name a folder, or a path that is not taken.",
    errno.ENAMETOOLONG: "Use a shorter name.",
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), _FULL),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), _DENIED),
}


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


def from_system(error: OSError) -> InputError:
    """The operating system's complaint about a path, in the manner of the others."""
    rule = f"{error.strerror}." if error.strerror else str(error)
    return InputError(rule, file=error.filename, mend=_MENDS.get(error.errno or 0, ""))


def nearest(word: object, choices: Iterable[object]) -> str:
    """A sentence that offers a valid name close to `word`, and lists short sets in full."""
    names = {str(choice).casefold(): str(choice) for choice in choices}
    if not names:
        return ""
    close = get_close_matches(str(word).casefold(), names, n=1, cutoff=0.5 * (len(names) > 1))
    listing = [f"Valid: {', '.join(names.values())}."] * (1 < len(names) <= 60)
    return " ".join([*(f'Did you mean "{names[name]}"?' for name in close), *listing])
