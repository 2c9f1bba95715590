"""Files that belong to a study and hold no patient's data, such as an atlas."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, ValidationInfo, model_validator

from gnnmed.errors import InputError
from gnnmed.options import Digest, Options, parts_of
from gnnmed.storage.files import file_digest, write_whole

_PLAIN_NAME = r"^[^./\\\x00][^/\\:\x00]*$"


class PublicFile(Options):
    """A file pinned by its digest.

    A study file gives a path, which is looked for in the `folders` of the validation context.
    A `resolved` study gives the name and the digest, and the file is at `folder/digest/name`.
    """

    name: str = Field(pattern=_PLAIN_NAME)
    sha256: Digest
    _path: Path = PrivateAttr()

    @property
    def path(self) -> Path:
        return self._path

    @model_validator(mode="wrap")
    @classmethod
    def _locate(cls, data: Any, handler: Any, info: ValidationInfo) -> Self:
        if isinstance(data, cls):
            return data
        context = info.context or {}
        folders = context.get("folders", [Path()])
        if isinstance(data, str):
            if context.get("resolved"):
                raise ValueError("A study that travels names a file by its digest, not its path.")
            path = _find(data, folders)
            file = handler({"name": path.name, "sha256": file_digest(path)})
        else:
            file = handler(data)
            path = _find(f"{file.sha256}/{file.name}", folders)
            if file_digest(path) != file.sha256:
                raise ValueError(f"{path} is not the file that the study pins: its digest differs.")
        file._path = path.resolve()
        return file


def keep_public_file(folder: Path, name: str, content: bytes) -> None:
    """Put a file where a resolved study looks for it."""
    if not re.fullmatch(_PLAIN_NAME, name):
        raise InputError(f"{name!r} is not a plain file name.")
    home = folder / hashlib.sha256(content).hexdigest()
    home.mkdir(parents=True, exist_ok=True)
    write_whole(home / name, content)


def _find(name: str, folders: list[Path]) -> Path:
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    looked = " or ".join(str(folder) for folder in folders)
    raise ValueError(f'"{name}" is not in {looked}. Mend the path, or name its folder with --data.')


def public_files(value: object) -> Iterator[PublicFile]:
    """Every public file in a study or a part of one."""
    return parts_of(value, PublicFile)
