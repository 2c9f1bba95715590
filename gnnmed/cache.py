"""Built graphs, kept between runs by their files' content and the recipe that made them.

    FOLDER/<the patient's id>/<the code>-<the content and the recipe>.safetensors, each as a digest

An entry holds one record's cases without their labels, so studies that differ only in target,
model or budget share it. Entries are patients' data, so none outlives its use for long. The
folder may be deleted at any time.
"""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from gnnmed.errors import InputError
from gnnmed.graphs.base import Builder, fingerprints
from gnnmed.options import parts_of
from gnnmed.patients import packed, unpacked
from gnnmed.pyg import Data
from gnnmed.records.notes import collected_notes
from gnnmed.records.record import Record
from gnnmed.sources import digest_of, library_version, package_digest
from gnnmed.storage.files import file_digest, write_whole

KEPT_DAYS = 30

_LIBRARIES = "edfio mne nibabel nilearn numpy pydicom scikit-image scipy torch wfdb"
_ENTRY = re.compile(r"[0-9a-f]{64}/\.?([0-9a-f]{16})-[0-9a-f]{64}\.safetensors(\.\w+)?")
"""Or one whose writing was cut short."""


@dataclass(frozen=True)
class Cases:
    """What a builder made of one record."""

    graphs: list[Data]
    fields: list[dict[str, str]]
    """Each case's values of the columns that the builder supplies."""
    scans: list[str]
    notes: list[InputError]
    cached: bool = False


def build_cases(builder: Builder, record: Record) -> Cases:
    with collected_notes() as notes:
        graphs = builder.build(record)
    if not graphs:
        raise record.error("The record gives no graph.", "Check its files, or exclude it.")
    scans = fingerprints(graphs)
    del graphs[0].scans
    fields: list[Any] = [graph.pop("fields") if "fields" in graph else {} for graph in graphs]
    return Cases(graphs, fields, scans, notes)


class Cache:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077 and any(folder.glob("*")):
            mend = f"Name a new folder, or run: chmod 700 {folder}"
            raise InputError("Other users can open the cache's folder.", file=folder, mend=mend)
        folder.chmod(0o700)
        self._folder = folder
        prune(folder)

    def forget(self, patient: str) -> int:
        """Delete all that was ever built from a patient's files. Gives the number of entries."""
        home = self._home(patient)
        entries = len(list(home.glob("*.safetensors")))
        if home.exists():
            shutil.rmtree(home)
        return entries

    def _home(self, patient: str) -> Path:
        return self._folder / hashlib.sha256(patient.encode()).hexdigest()

    def source(self, builder: Builder) -> Callable[[Record], Cases]:
        """`build_cases` for one builder, through the cache."""
        parts = list(parts_of(builder, Builder))  # type: ignore[type-abstract]
        modules = [name for p in parts for name in (type(p).__module__, p.build.__module__)]
        code, recipe = _code(), [*map(package_digest, modules), builder.model_dump(mode="json")]

        @lru_cache(maxsize=64)
        def digest(path: Path, stamp: object) -> str:
            """Once for a file that many records share."""
            return file_digest(path)

        def cases(record: Record) -> Cases:
            sources = builder.sources(record)
            if not sources or record.scanner:
                return build_cases(builder, record)
            stamps = _stamps(sources)
            inputs = [
                record.reading.model_dump(mode="json"),
                [record.fields[column] for column in builder.columns],
                {name: path.name for name, path in record.files.items()},
                record.items,
                [(p.name, digest(p, stamp)) for p, stamp in zip(sources, stamps, strict=True)],
            ]
            key = hashlib.sha256(json.dumps([recipe, inputs], sort_keys=True).encode()).hexdigest()
            entry = self._home(record.patient) / f"{code}-{key}.safetensors"
            if found := _load(entry, record, sources):
                return found
            built = build_cases(builder, record)
            if _stamps(sources) == stamps:  # Or else a file changed after its digest was taken.
                _save(entry, built, sources)
            return built

        return cases


def prune(folder: Path) -> None:
    """Delete the entries that other code made, and those unused for `KEPT_DAYS`. Nothing else."""
    code, oldest = _code(), time.time() - KEPT_DAYS * 86400
    for file in list(folder.glob("*/*")):
        entry = _ENTRY.fullmatch(f"{file.parent.name}/{file.name}")
        with suppress(FileNotFoundError):  # Another process was first.
            if entry and (entry[1] != code or file.stat().st_mtime < oldest):
                file.unlink()
                with suppress(OSError):  # Unless it holds others.
                    file.parent.rmdir()


def _stamps(paths: list[Path]) -> list[tuple[int, int]]:
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)]


def _code() -> str:
    """What stands for the code: all of gnnmed, and the libraries' versions."""
    return digest_of([package_digest(__name__), *map(library_version, _LIBRARIES.split())])[:16]


def _save(entry: Path, cases: Cases, sources: list[Path]) -> None:
    # A note names its file by position, since the same content may turn up in another folder.
    notes = [
        [n.rule, n.mend, *((sources.index(n.file), n.place) if n.file in sources else (None, ""))]
        for n in cases.notes
    ]
    about = json.dumps({"fields": cases.fields, "scans": cases.scans, "notes": notes})
    tensors = packed(cases.graphs)
    with suppress(FileNotFoundError):  # Another process may be pruning.
        entry.parent.mkdir(mode=0o700, exist_ok=True)
        write_whole(entry, save(tensors, {"about": about, "checksum": _checksum(tensors, about)}))


def _checksum(tensors: dict[str, Tensor], about: str) -> str:
    digest = hashlib.sha256(about.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode() + tensor.numpy().tobytes())
    return digest.hexdigest()


def _load(entry: Path, record: Record, sources: list[Path]) -> Cases | None:
    """None for an entry that is absent or damaged, which is then built again."""
    try:
        with safe_open(entry, "pt") as stored:
            metadata = stored.metadata() or {}
            tensors = {key: stored.get_tensor(key) for key in stored.offset_keys()}
        os.utime(entry)
    except (OSError, SafetensorError):
        return None
    if metadata.get("checksum") != _checksum(tensors, metadata.get("about", "")):
        return None
    about = json.loads(metadata["about"])
    notes = [
        record.error(rule, mend)
        if at is None
        else InputError(rule, file=sources[at], place=place, mend=mend)
        for rule, mend, at, place in about["notes"]
    ]
    return Cases(unpacked(tensors), about["fields"], about["scans"], notes, cached=True)
