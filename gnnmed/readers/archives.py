"""An `.npz` file as a folder of arrays: `scans.npz/images` names one of them."""

import zipfile
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnnmed.errors import InputError, nearest

MOST_BYTES = 4 << 30


def in_archive(path: Path) -> bool:
    return path.parent.suffix.lower() == ".npz"


def array_names(archive: Path) -> list[str]:
    return list(_sizes(archive))


def _sizes(archive: Path) -> dict[str, int]:
    try:
        with zipfile.ZipFile(archive) as held:
            return {item.filename.removesuffix(".npy"): item.file_size for item in held.infolist()}
    except (OSError, zipfile.BadZipFile) as error:
        rule = f"This cannot be read as .npz: {error}."
        raise InputError(rule, file=archive, mend="Check the path, or save it again.") from None


def archived_array(path: Path) -> NDArray[Any]:
    """A whole array, which is kept for the next call and so is read-only."""
    sizes = _sizes(path.parent)
    if path.name not in sizes:
        rule = f'It has no array "{path.name}". {nearest(path.name, sizes)}'
        raise InputError(rule, file=path.parent)
    if sizes[path.name] > MOST_BYTES:
        rule = f"The array takes {sizes[path.name]:,} bytes; the limit is {MOST_BYTES:,}."
        raise InputError(rule, file=path, mend="Save it as several arrays.")
    return _load(path, path.parent.stat().st_mtime_ns)


@lru_cache(4)
def _load(path: Path, _changed: int) -> NDArray[Any]:
    try:
        with np.load(path.parent) as archive:
            array = np.atleast_1d(archive[path.name])
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        rule = f"The array cannot be read: {error}."
        raise InputError(rule, file=path, mend="Save it again, as numbers or text.") from None
    array.flags.writeable = False
    return array
