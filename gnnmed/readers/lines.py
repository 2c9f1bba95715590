"""The lines of a text file, perhaps gzipped, within the limit on any file that is read whole."""

import gzip
import zlib
from pathlib import Path

from gnnmed.errors import InputError

MOST_BYTES = 1 << 29
"""Of text, once unzipped, and of an array."""
EXPORT_AGAIN = "It may be cut short; export it again."
_PLAIN = str.maketrans("\u00a0\u2007\u2009\u202f\u3000\u2212", "     -") | {
    wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)
}
"""Other spaces, the true minus and full-width forms. NFKC would also turn 10² into 102."""

Line = tuple[int, str]


def check_size(size: int, path: Path) -> None:
    if size > MOST_BYTES:
        rule = f"The file holds more than the limit of {MOST_BYTES >> 20} MiB."
        raise InputError(rule, file=path, mend="Split it, or save a long recording as EDF.")


def read_lines(path: Path) -> list[Line]:
    """The numbered lines of a text file that hold more than separators."""
    check_size(path.stat().st_size, path)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            content = stream.read(MOST_BYTES + 1 if isinstance(stream, gzip.GzipFile) else -1)
        check_size(len(content), path)
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("This is not UTF-8 text.", file=path, mend="Save it as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("The file cannot be unzipped.", file=path, mend=EXPORT_AGAIN) from None
    lines = (text if text.isascii() else text.translate(_PLAIN)).splitlines()
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip(' \t,;"')]
