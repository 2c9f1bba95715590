"""A study's checkpoints: each request before it is sent, and each total once it is known.

The course of a study depends only on its totals. A coordinator that starts again therefore runs
the study from the top, takes finished rounds from here, and sends a pending request word for word.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from gnnmed.errors import StudyError
from gnnmed.link.protocol import Request, Terms
from gnnmed.queries.base import Total
from gnnmed.storage.files import write_whole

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
        content = f"{_FORMAT}\n{request.terms.model_dump_json()}\n".encode() + request.tensors
        write_whole(self._path(request.terms.round, "request"), content, durable=True)

    def pending(self, number: int) -> Request | None:
        if not (path := self._path(number, "request")).exists():
            return None
        with _reading(path):
            written, _, rest = path.read_bytes().partition(b"\n")
            _require_format(path, written.decode())
            terms, tensors = rest.split(b"\n", 1)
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
        with _reading(path), safe_open(path, "pt") as stored:
            metadata = stored.metadata() or {}
            _require_format(path, metadata["format"])
            terms = Terms.model_validate_json(metadata["terms"])
            if "lost" in metadata:
                return Round(terms, metadata["lost"])
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
            values = tensors.pop("")
            return Round(terms, Total(values, json.loads(metadata["noise"]), terms.sites, tensors))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, KeyError, ValueError):
        raise StudyError(f"The checkpoint {path} is damaged. Submit the study again.") from None


def _require_format(path: Path, written: str) -> None:
    if written != _FORMAT:
        raise StudyError(
            f"The checkpoint {path} has format {written[:40]!r}, and this gnnmed reads "
            f"{_FORMAT!r}. Resume the study with the version that began it."
        )
