"""Matrices of numbers."""

import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gnnmed.errors import InputError


def read_matrix(path: Path) -> NDArray[np.float64]:
    """Read rows of numbers from text. Lines that start with # are comments."""
    try:
        with warnings.catch_warnings(action="ignore"):
            matrix = np.loadtxt(
                path,
                delimiter="," if path.suffix == ".csv" else None,
                ndmin=2,
                encoding="utf-8-sig",
            )
    except ValueError as error:
        cause = str(error).split(";")[0].rstrip(".")
        mend = "It may be cut short; export it again."
        raise InputError(
            f"This is not a table of numbers: {cause}.", file=path, mend=mend
        ) from None
    if not matrix.size:
        raise InputError("The file holds no numbers.", file=path, mend="Export it again.")
    return matrix
