"""A folder of results. A command replaces what it wrote there before, and nothing else."""

import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gnnmed.errors import InputError
from gnnmed.storage.files import drafting, write_whole
from gnnmed.terminal.stopping import uninterrupted

_INDEX = "results.json"
_USUAL = ("report.html", "model.safetensors", "predictions.csv")


def make_room(out: Path, writer: str, names: Iterable[str] = _USUAL) -> set[str]:
    """Make `out`, unless writing `names` would replace files that `writer` did not write.

    Gives the files that it did write.
    """
    out.mkdir(parents=True, exist_ok=True)
    try:
        written = json.loads((out / _INDEX).read_bytes())["written"]
        earlier = {_INDEX, *written["files"]} if written["by"] == writer else set()
    except (FileNotFoundError, ValueError, LookupError, TypeError, RecursionError):
        earlier = set()
    for name in (_INDEX, *names):
        if name not in earlier and (out / name).exists():
            rule = f"This file is not from `{writer}`, and would be replaced."
            raise InputError(rule, file=out / name, mend="Choose another --out.")
    return earlier


def write_results(
    out: Path, writer: str, results: Mapping[str, Any], files: Iterable[tuple[str, str | bytes]]
) -> dict[str, Any]:
    """Put `files` and `results.json` in place of an earlier run's, all together or not at all."""
    make_room(out, writer, ())
    with ExitStack() as together:
        with drafting(out) as draft:
            names = []
            for name, content in files:
                (draft / name).parent.mkdir(exist_ok=True)
                write_whole(draft / name, content)
                names.append(name)
            index = {**results, "written": {"by": writer, "files": sorted(names)}}
            write_whole(draft / _INDEX, json.dumps(index, indent=2, allow_nan=False))
            stale = make_room(out, writer, names) - {_INDEX, *names}
            together.enter_context(uninterrupted())
        for file in [*out.glob("*"), *out.glob("*/*")] if stale else ():
            if file.relative_to(out).as_posix() in stale:
                file.unlink()
    return index
