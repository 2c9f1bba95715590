"""Matrices of numbers: text (perhaps gzipped), NumPy files and MATLAB files."""

import gzip
import math
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import simdjson
from numpy.typing import NDArray

from gnnmed.errors import InputError, nearest
from gnnmed.extras import require

MOST_BYTES = 1 << 29
"""Of text, once unzipped, and of an array."""

_MISSING = {"", "na", "n/a", "#n/a", "null"}
_EXPORT_AGAIN = "It may be cut short; export it again."
_MOST_TITLE_LINES = 100
_COMMENT = re.compile(r"\s*(%|#(?!N/A|[A-Z/0]+[!?]))")
"""A spreadsheet's #DIV/0! is no comment."""
_NEARLY_NUMBER = re.compile(r"[-+(<>~]?\d+([.,' ]\d+)*[-)]? ?[^\W\d]*%?")

Line = tuple[int, str]


class Matrix(NamedTuple):
    values: NDArray[np.float64]
    names: tuple[str, ...] = ()
    """Of the columns, if the file has a header."""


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
    _check_size(path.stat().st_size, path)
    binary = _BINARY.get(path.suffix.lower())
    if binary is None:
        return _from_text(path)
    try:
        values = np.atleast_1d(binary(path, variable))
    except (ValueError, OSError, EOFError, IndexError, zipfile.BadZipFile, zlib.error) as error:
        rule = f"The array cannot be read: {str(error).split('. ')[0].rstrip('.')}."
        raise InputError(rule, file=path, mend=_EXPORT_AGAIN) from None
    if values.dtype.kind not in "iufb" or not values.size:
        raise InputError("The array holds no real numbers.", file=path, mend="Export it again.")
    return Matrix(np.array(values, np.float64, order="C"))


def _check_size(size: int, path: Path) -> None:
    if size > MOST_BYTES:
        rule = f"The file holds more than the limit of {MOST_BYTES >> 20} MiB."
        raise InputError(rule, file=path, mend="Split it, or save a long recording as EDF.")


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
    _check_size(math.prod(shapes[name]) * 4, path)
    return name


def _from_npy(path: Path, variable: str | None) -> Any:
    return np.lib.format.open_memmap(path, mode="r")


def _from_npz(path: Path, variable: str | None) -> Any:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(entry.file_size for entry in archive.infolist()), path)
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


def read_lines(path: Path) -> list[Line]:
    """The numbered lines of a text file that hold more than separators."""
    _check_size(path.stat().st_size, path)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            content = stream.read(MOST_BYTES + 1 if isinstance(stream, gzip.GzipFile) else -1)
        _check_size(len(content), path)
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("This is not UTF-8 text.", file=path, mend="Save it as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("The file cannot be unzipped.", file=path, mend=_EXPORT_AGAIN) from None
    lines = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").splitlines()
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip(' \t,;"')]


def _from_text(path: Path) -> Matrix:
    lines = read_lines(path)
    body = [line for line in lines if not _COMMENT.match(line[1])]
    separator = _separator([text for _, text in body[-20:]])
    body = body[_first_row(body, separator, path) :]
    above = [text for number, text in lines[: 2 * _MOST_TITLE_LINES] if number < body[0][0]]
    if separator != ",":
        body = _with_decimal_points(body, path)
    first, labels = _cells(body[0][1], separator), 0
    if _are_names(first[:1]):
        rows = [_cells(text, separator) for _, text in body[:_MOST_TITLE_LINES]]
        labels = len(list(takewhile(_are_names, zip(*rows, strict=False))))
    header = _header([_cells(text, separator) for text in above], len(first))
    values = _numbers(body, separator, labels, len(header) - labels, path)
    unnamed = len(header) == values.shape[1] - 1 or header[:1] == [""]
    if separator and header and unnamed and len(values) > 2 and _counts(values[:, 0]):
        values, labels = values[:, 1:], labels + 1  # The index that pandas and R write.
    if not header and _numbers_the_columns(values):
        values, header = values[1:], [f"{number:.0f}" for number in values[0]]
    width = values.shape[1]
    return Matrix(values, tuple(header[-width:]) if width <= len(header) <= width + labels else ())


def _are_names(column: Sequence[str]) -> bool:
    """Whether a column names its rows, rather than holding numbers that are badly written."""
    return not any(_is_number(c) or _is_missing(c) or _NEARLY_NUMBER.fullmatch(c) for c in column)


def _header(rows: list[list[str]], most: int) -> list[str]:
    """The last row above the numbers that gives nearly every column a name of its own."""
    for cells in reversed(rows):
        names = [name.lstrip("#% ") for name in cells if name not in ("#", "%")]
        names = names[: len(names) - _trailing_gaps(names)]
        if max(most - 2, most // 2) < len(set(names)) == len(names) <= most:
            return names
    return []


def _separator(rows: list[str]) -> str | None:
    """None stands for runs of white space."""
    text = "\n".join(row.strip() for row in rows)
    if ";" in text:
        return ";"
    if " " in text and re.search(r" (?<=\d ) *[-+]?\d", text):
        return None
    return next((mark for mark in "\t," if mark in text), None)


def _cells(line: str, separator: str | None) -> list[str]:
    return [cell.strip().strip('"').strip() for cell in line.split(separator)]


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return "_" not in cell


def _is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def _first_row(body: list[Line], separator: str | None, path: Path) -> int:
    """Past any title and header: the first line that is mostly numbers."""
    for at, (_, text) in enumerate(body[:_MOST_TITLE_LINES]):
        cells = [cell for cell in _cells(text, separator) if not _is_missing(cell)]
        numbers = sum(map(_is_number, cells))
        if 2 * numbers > len(cells):
            last = _cells(body[-1][1], separator)
            corner = separator and not _cells(text, separator)[0] and last[0]
            return (
                at + 1 if corner and all(map(str.isdecimal, cells)) and at + 1 < len(body) else at
            )
    raise InputError("The file holds no rows of numbers.", file=path, mend="Export it again.")


def _with_decimal_points(body: list[Line], path: Path) -> list[Line]:
    with_commas = [line for line in body if "," in line[1]]
    if not with_commas:
        return body
    text = " ".join(line for _, line in body)
    decimal = re.search(r"(?<!\d)0,|\d{4},|,(\d{1,2}|\d{4,})(?!\d)", text)
    if re.search(r"\d\.\d", text) or not decimal:
        rule = "A comma may be a decimal mark or may group thousands."
        mend = "Save the numbers with decimal points and no grouping."
        raise InputError(rule, file=path, place=f"line {with_commas[0][0]}", mend=mend)
    return [(number, line.replace(",", ".")) for number, line in body]


def _numbers(
    body: list[Line], separator: str | None, labels: int, least: int, path: Path
) -> NDArray[Any]:
    """The rows, less `labels` columns of names. Empty columns at the end count up to `least`."""
    if not labels:
        texts = [text for _, text in body]
        with suppress(ValueError, TypeError, RuntimeError):
            return _plain_numbers(texts, separator or " ")
        with suppress(ValueError):
            texts = [text.replace("n/a", "nan") for text in texts]
            return np.loadtxt(texts, delimiter=separator, ndmin=2, comments=None)
    # Cell by cell, to read gaps and quotes or to say what is wrong.
    rows = [(number, _cells(text, separator)[labels:]) for number, text in body]
    width = max(least, *(len(c) - _trailing_gaps(c) for _, c in rows[:_MOST_TITLE_LINES]))
    values = np.empty((len(rows), width))
    for row, (number, cells) in zip(values, rows, strict=True):
        if len(cells) < width or any(cells[width:]):
            rule = f"The line has {len(cells)} values, but others have {width}."
            raise InputError(rule, file=path, place=f"line {number}", mend=_EXPORT_AGAIN)
        for at, cell in enumerate(cells[:width]):
            if "," in cell or not (_is_number(cell) or _is_missing(cell)):
                place = f"line {number}, column {labels + at + 1}"
                raise InputError(f'"{cell[:40]}" is not a number.', file=path, place=place)
            row[at] = math.nan if _is_missing(cell) else float(cell)
    return values


def _plain_numbers(rows: list[str], separator: str) -> NDArray[np.float64]:
    """Most programs write numbers as JSON does, and those are parsed four times as fast."""
    text = "],[".join(rows).encode()
    commas = text.translate(bytes.maketrans(separator.encode(), b","))
    parsed: Any = simdjson.Parser().parse(b"[[%b]]" % commas)
    if any("[" in row for row in rows) or len({len(row) for row in parsed}) > 1:
        raise ValueError("not rows of one length")
    return np.frombuffer(parsed.as_buffer(of_type="d")).reshape(len(rows), -1)


def _trailing_gaps(cells: list[str]) -> int:
    return next((at for at, cell in enumerate(reversed(cells)) if cell), len(cells))


def _counts(values: NDArray[np.float64]) -> bool:
    return bool((np.diff(values) > 0).all() and (values == values.round()).all())


def _numbers_the_columns(values: NDArray[np.float64]) -> bool:
    """Whether the first row is a header of rising whole numbers, which the rest are not."""
    if min(values.shape) < 3 or not _counts(values[0]):
        return False
    rest = values[1:]
    return bool(np.ptp(values[0]) == len(values[0]) - 1 or (rest != rest.round()).any())
