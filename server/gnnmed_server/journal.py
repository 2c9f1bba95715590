"""A study's checkpoints: each request before it is sent, and each total once it is known.

The course of a study depends only on its totals. A coordinator that starts again therefore runs
the study from the top, takes finished rounds from here, and sends a pending request word for word.
"""

import json
from pathlib import Path
from typing import NamedTuple

from safetensors import safe_open
from safetensors.torch import save

from gnnmed.errors import StudyError
from gnnmed.files import write_whole
from gnnmed.link.protocol import Request, Terms
from gnnmed.queries.base import Total

_FORMAT = "gnnmed-round-1"


class Round(NamedTuple):
    terms: Terms
    outcome: Total | str
    """The total, or why the round was lost."""


class Journal:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder

    def _path(self, number: int, suffix: str) -> Path:
        return self._folder / f"{number:06}.{suffix}"

    def begin(self, request: Request) -> None:
        content = request.terms.model_dump_json().encode() + b"\n" + request.tensors
        write_whole(self._path(request.terms.round, "request"), content, durable=True)

    def pending(self, number: int) -> Request | None:
        if not (path := self._path(number, "request")).exists():
            return None
        terms, _, tensors = path.read_bytes().partition(b"\n")
        return Request(Terms.model_validate_json(terms), tensors)

    def finish(self, done: Round) -> None:
        terms, total = done
        metadata, tensors = {"format": _FORMAT, "terms": terms.model_dump_json()}, {}
        if isinstance(total, str):
            metadata["lost"] = total
        else:
            metadata["noise"] = json.dumps(total.noise)
            tensors = {"": total.values, **total.by_site}
        write_whole(self._path(terms.round, "total"), save(tensors, metadata), durable=True)
        self._path(terms.round, "request").unlink()

    def finished(self, number: int) -> Round | None:
        if not (path := self._path(number, "total")).exists():
            return None
        with safe_open(path, "pt") as stored:
            metadata = stored.metadata()
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        if metadata["format"] != _FORMAT:
            raise StudyError(f"{path} was written by another version of gnnmed.")
        terms = Terms.model_validate_json(metadata["terms"])
        if "lost" in metadata:
            return Round(terms, metadata["lost"])
        values = tensors.pop("")
        return Round(terms, Total(values, json.loads(metadata["noise"]), terms.sites, tensors))
