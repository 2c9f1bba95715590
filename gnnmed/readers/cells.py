"""What the text of a cell means, however it was typed."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

Mark = Literal[".", ","]

NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
NOT_AVAILABLE = frozenset({"na", "n/a", "#n/a", "nan", "null", "<na>"})
"""Words that stand for a missing value wherever they are not a declared name."""

_WRITTEN = {
    mark: re.compile(
        rf"[+-]?(?:[1-9][0-9]{{0,2}}(?:[{group} '’][0-9]{{3}})+|[0-9]*)"
        rf"(?:[{mark}][0-9]+)?(?:[eE][+-]?[0-9]+)?(?<=[0-9])"
    )
    for mark, group in (".,", ",.")
}
_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_INVISIBLE = str.maketrans({"\u200b": "", "\ufeff": "", "\u2212": "-"})


def tidy(text: str) -> str:
    """Without stray spaces of any kind at its ends."""
    if text.isascii():
        return text.strip()
    text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    return re.sub("[\u00a0\u2009\u202f]", " ", text).strip()


@lru_cache(maxsize=1 << 12)
def fold(text: str) -> str:
    """The same for all spellings of a name: `Male` and `male`; `1`, `01` and `1.0`."""
    text = " ".join(tidy(text).split()).casefold()
    if whole := re.fullmatch(r"\+?0*([0-9]+)(?:\.0*)?", text):
        return whole[1]
    return repr(float(text)).removesuffix(".0") if NUMBER.fullmatch(text) else text


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell cannot be read without."""
    return {
        mark
        for text in cells
        for mark, written in _WRITTEN.items()
        if mark in text and written.fullmatch(text) and not _EITHER.fullmatch(text)
    }


def reads_two_ways(text: str) -> bool:
    """Whether this is a number such as 1,234, whose mark may be decimal or group thousands."""
    return bool(_EITHER.fullmatch(text))


def plain_number(text: str, mark: str) -> str:
    """`1.234,5` → `1234.5` if `mark` is a comma. Text that is no such number stays as it is."""
    if text.isdigit() or not _WRITTEN[mark].fullmatch(text):
        return text
    return re.sub(rf"[^0-9eE+\-{mark}]", "", text).replace(mark, ".")
