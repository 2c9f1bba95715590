"""Tables of text cells."""

import csv
from dataclasses import dataclass
from pathlib import Path

from gnnmed.errors import InputError


@dataclass(frozen=True)
class Row:
    number: int
    cells: dict[str, str]


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    rows: list[Row]

    def error(self, row: Row, rule: str, mend: str = "") -> InputError:
        return InputError(rule, file=self.path, place=f"row {row.number}", mend=mend)


def read_table(path: Path) -> Table:
    """Read a CSV or TSV file whose first row names the columns. Cells stay text."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            reader = csv.reader(stream, delimiter="\t" if path.suffix == ".tsv" else ",")
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except OSError as error:
        mend = "Check the path, or name its folder with --data."
        raise InputError(f"{error.strerror}.", file=path, mend=mend) from None
    except (UnicodeDecodeError, csv.Error):
        raise InputError("This is not UTF-8 CSV.", file=path, mend="Save it so.") from None
    lines = [(number, cells) for number, cells in lines if any(cells)]
    if len(lines) < 2:
        raise InputError("The table needs a header and at least one row.", file=path)
    (_, columns), *body = lines
    if repeated := {name for name in columns if name and columns.count(name) > 1}:
        raise InputError(f'Two columns are called "{min(repeated)}".', file=path)
    for number, cells in body:
        if len(cells) != len(columns):
            rule = f"The row has {len(cells)} cells, but the header has {len(columns)}."
            raise InputError(rule, file=path, place=f"row {number}")
    return Table(path, columns, [Row(n, dict(zip(columns, c, strict=True))) for n, c in body])
