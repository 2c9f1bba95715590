"""Rows of numbers in text, among whatever titles, headers and names were saved with them."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import simdjson
from numpy.typing import NDArray

from gnnmed.errors import InputError
from gnnmed.readers.lines import EXPORT_AGAIN, Line, read_lines

_MISSING = {"", "na", "n/a", "#n/a", "null"}
_MOST_TITLE_LINES = 100
_SHEET_ERROR = r"[A-Z/0]+[!?]"
_COMMENT = re.compile(rf"\s*(%|#(?!N/A|{_SHEET_ERROR}))")
"""A spreadsheet's #DIV/0! is no comment."""
_NEARLY_NUMBER = re.compile(r"[-+(<>~]?\d+([.,' ]\d+)*[-)]? ?[^\W\d]*%?")
_MEASURED = re.compile(rf"[-+]?\d*[.,]\d+([eE][-+]?\d+)?|#{_SHEET_ERROR}")
"""What only a row of data would hold."""


class Matrix(NamedTuple):
    values: NDArray[np.float64]
    names: tuple[str, ...] = ()
    """Of the columns, if the file has a header."""


def read_text_matrix(path: Path) -> Matrix:
    lines = read_lines(path)
    body = [line for line in lines if not _COMMENT.match(line[1])]
    separator = _separator([text for _, text in body[-20:]])
    body = body[_first_row(body, separator, path) :]
    above = [text for number, text in lines[: 2 * _MOST_TITLE_LINES] if number < body[0][0]]
    first = _cells(body[0][1], separator)
    header = _header([_cells(text, separator) for text in above], len(first))
    labels = remarks = 0
    if _are_names(first[:1]) or _are_names(first[-1:]):
        rows = [_cells(text, separator) for _, text in body[:_MOST_TITLE_LINES]]
        columns = list(zip(*rows, strict=False))
        labels, remarks = (len(list(takewhile(_are_names, c))) for c in (columns, columns[::-1]))
    if remarks and len(header) == len(first) and len(body) > 2:
        body = [(number, text.rsplit(separator, remarks)[0]) for number, text in body]
        header = header[:-remarks]
    if separator != ",":
        body = _with_decimal_points(body, path)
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
    """Past any title and header: the first line that is mostly numbers, or is a spoilt row."""
    last = _cells(body[-1][1], separator) if body else []
    for at, (_, text) in enumerate(body[:_MOST_TITLE_LINES]):
        row = _cells(text, separator)
        cells = [cell for cell in row if not _is_missing(cell)]
        spoilt = len(row) == len(last) and any(map(_MEASURED.fullmatch, cells))
        if spoilt and at + 1 < len(body):  # Above a header it is a title, such as "TR,2.0,,".
            spoilt = not _is_header(_cells(body[at + 1][1], separator))
        if spoilt or 2 * sum(map(_is_number, cells)) > len(cells):
            corner = separator and not row[0] and last[0]
            return (
                at + 1 if corner and all(map(str.isdecimal, cells)) and at + 1 < len(body) else at
            )
    raise InputError("The file holds no rows of numbers.", file=path, mend="Export it again.")


def _is_header(cells: list[str]) -> bool:
    return _are_names(cells) and not any(map(_MEASURED.fullmatch, cells))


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
            raise InputError(rule, file=path, place=f"line {number}", mend=EXPORT_AGAIN)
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
