"""The rows of an Excel workbook, as text."""

import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gnnmed.errors import InputError, nearest
from gnnmed.readers.cells import fold, reads_two_ways

_LOOK_AHEAD = 50


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as parts, warnings.catch_warnings(action="ignore"):
            yield parts
    except (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, ValueError, TypeError):
        rule, mend = "This is not a whole workbook.", "Save it again, without a password."
        raise InputError(rule, file=path, mend=mend) from None


def unpacked_size(path: Path) -> int:
    with _opened(path) as parts:
        return sum(part.file_size for part in parts.infolist())


def workbook_lines(
    path: Path, sheet: str | None, wanted: Collection[str]
) -> Iterator[tuple[int, list[str]]]:
    """Cells that are merged down a column each get their value, as a reader would take it."""
    import openpyxl
    from openpyxl.utils import range_boundaries

    with _opened(path) as parts, path.open("rb") as stream:
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        page = _chosen({page.title: page for page in book.worksheets}, sheet, wanted, path)
        merged = defaultdict(list)
        for span in re.findall(rb'mergeCell ref="([^"]+)"', parts.read(page._worksheet_path)):
            column, top, _, bottom = range_boundaries(span.decode())
            merged[top].append((column - 1, bottom))
        width = 0
        carried: dict[int, tuple[str, int]] = {}
        for number, row in enumerate(page.rows, 1):
            cells = [_shown(cell.value, cell.number_format) for cell in row]
            width = max(width, len(cells))
            cells += [""] * (width - len(cells))
            carried |= {at: (cells[at], last) for at, last in merged.get(number, ()) if at < width}
            for at, (text, last) in carried.items():
                cells[at] = text if number <= last else cells[at]
            yield number, cells


def _chosen(sheets: dict[str, Any], name: str | None, wanted: Collection[str], path: Path) -> Any:
    """The sheet that is named, or else the only one that holds anything that is wanted."""
    for page in sheets.values():
        page.reset_dimensions()
    if name is not None:
        if name not in sheets:
            raise InputError(f'It has no sheet "{name}". {nearest(name, sheets)}', file=path)
        return sheets[name]
    words = {
        title: {
            fold(str(v))
            for row in page.iter_rows(max_row=_LOOK_AHEAD, values_only=True)
            for v in row
            if v
        }
        for title, page in sheets.items()
    }
    filled = [title for title in sheets if words[title]] or list(sheets)[:1]
    likely = [title for title in filled if words[title] & set(map(fold, wanted))] or filled
    if len(likely) > 1:
        rule = f"The workbook has several sheets: {', '.join(likely)}."
        raise InputError(rule, file=path, mend='Name one in the cohort file, as sheet = "…".')
    return sheets[likely[0]]


def _shown(value: object, style: str | None) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if value % 1:
        # A stored 1.234 is never a thousand, and a fourth decimal says so.
        return f"{value:.15g}" + "0" * reads_two_ways(f"{value:.15g}")
    # An id such as 007 is often the number 7 in the format 000.
    return str(int(value)).zfill(len(style) if style and set(style) == {"0"} else 0)
