"""Matrices of numbers: text (perhaps gzipped), NumPy files and MATLAB files."""

import math
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gnnmed.errors import InputError, nearest
from gnnmed.extras import require
from gnnmed.readers.lines import EXPORT_AGAIN, check_size
from gnnmed.readers.text_matrices import Matrix, read_text_matrix


def read_matrix(path: Path, variable: str | None = None) -> Matrix:
    """Read rows of numbers. `variable` picks one of several arrays in a .mat or .npz file."""
    values, names = read_array(path, variable)
    if values.ndim > 2:
        values = values.squeeze()
    if values.ndim > 2:
        raise InputError(f"The array is {values.shape}, not rows and columns.", file=path)
    return Matrix(values.reshape(len(values), -1), names)


def read_array(path: Path, variable: str | None = None) -> Matrix:
    """As `read_matrix`, with any number of axes."""
    check_size(path.stat().st_size, path)
    binary = _BINARY.get(path.suffix.lower())
    if binary is None:
        return read_text_matrix(path)
    try:
        values = np.atleast_1d(binary(path, variable))
    except (ValueError, OSError, EOFError, IndexError, zipfile.BadZipFile, zlib.error) as error:
        rule = f"The array cannot be read: {str(error).split('. ')[0].rstrip('.')}."
        raise InputError(rule, file=path, mend=EXPORT_AGAIN) from None
    if values.dtype.kind not in "iufb" or not values.size:
        raise InputError("The array holds no real numbers.", file=path, mend="Export it again.")
    return Matrix(np.array(values, np.float64, order="C"))


def _pick(shapes: Mapping[str, tuple[int, ...]], variable: str | None, path: Path) -> str:
    """The array that the cohort names, or else the only one that is not a single number."""
    large = [name for name, shape in shapes.items() if math.prod(shape) > 1]
    if variable is None and len(large) != 1:
        mend = f'Name one in the cohort file: variable = "{large[0]}".' if large else ""
        rule = f"The file holds {len(large)} arrays of numbers: {', '.join(large) or 'none'}."
        raise InputError(rule, file=path, mend=mend)
    name = variable or large[0]
    if name not in shapes:
        raise InputError(f'There is no array "{name}". {nearest(name, shapes)}', file=path)
    check_size(math.prod(shapes[name]) * 4, path)
    return name


def _from_npy(path: Path, variable: str | None) -> Any:
    return np.lib.format.open_memmap(path, mode="r")


def _from_npz(path: Path, variable: str | None) -> Any:
    with zipfile.ZipFile(path) as archive:
        check_size(sum(entry.file_size for entry in archive.infolist()), path)
    with np.load(path) as arrays:
        return arrays[_pick({name: arrays[name].shape for name in arrays}, variable, path)]


def _from_mat(path: Path, variable: str | None) -> Any:
    from scipy.io import matlab

    try:
        if matlab.matfile_version(path)[0] == 2:
            with require("h5py", "fmri").File(path) as file:
                shapes = {name: file[name].shape for name in file if hasattr(file[name], "shape")}
                return file[_pick(shapes, variable, path)][()].T
        found = matlab.whosmat(path)
        shapes = {name: shape for name, shape, kind in found if kind not in ("char", "cell")}
        name = _pick(shapes, variable, path)
        return matlab.loadmat(path, variable_names=[name])[name]
    except (matlab.MatReadError, TypeError) as error:
        raise ValueError(error) from None


_BINARY: dict[str, Callable[[Path, str | None], Any]] = {
    ".npy": _from_npy,
    ".npz": _from_npz,
    ".mat": _from_mat,
}
