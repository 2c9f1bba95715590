"""A first cohort file for a table. What would be a guess about meaning is left as a comment."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from gnnmed.readers.cells import NOT_AVAILABLE, fold
from gnnmed.readers.tables import read_table
from gnnmed.study import Study
from gnnmed.tasks.classes import Classes

_MOST_FILES, _SAMPLE, _MOST_VALUES = 200_000, 30, 12
_PATIENT = [
    r"(patient|participant|subject|person|sub|pat)[ _-]?(id|number|no)",
    r"patient|participant|subject|mrn|pid|id",
]
_SITE = r"(site|hospital|cent(re|er))([ _-]?(id|name))?"
_PLACEHOLDERS = r"\?+|-+|\.|-9{2,}|9{4}|unknown|missing|no_filename"

Columns = dict[str, list[str]]


def draft_cohort(path: Path, folder: Path, study: Study | None = None) -> str:
    """`folder` is where the cohort's paths will start."""
    table = read_table(path, wanted=study.columns if study else ())
    columns = {name: [row.cells[name] for row in table.rows] for name in table.columns}
    texts = {text for cells in columns.values() for text in cells}
    lines = ["# A draft. Read each line, then run: gnnmed site check THIS_FILE --study STUDY"]
    lines.append(f"table = {_quoted(Path(os.path.relpath(path, folder)).as_posix())}")
    ids = [name for words in _PATIENT for name in columns if re.fullmatch(words, fold(name))]
    if ids:
        lines.append(f"patient = {_quoted(ids[0])}")
    else:
        lines.append('# patient = "?"  # The column of ids, or "#" if each row is another person.')
    if sites := [name for name in columns if re.fullmatch(_SITE, fold(name))]:
        lines.append(f"# site = {_quoted(sites[0])}  # For a simulation of several sites.")
    if not study or study.graph.needs_files:
        pattern = _pattern(columns, folder, path)
        lines.append(f"files = {_quoted(pattern)}" if pattern else '# files = "scans/{id}.nii.gz"')
    if odd := sorted(text for text in texts if re.fullmatch(_PLACEHOLDERS, fold(text))):
        lines.append(f"missing = [{', '.join(map(_quoted, odd))}]  # Check that these mean so.")
    return "\n".join([*lines, "", "[columns]", *_mappings(columns, study, set(odd)), ""])


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z0-9_-]+", text) else _quoted(text)


def _pattern(columns: Columns, folder: Path, table: Path) -> str | None:
    """The path with one column's value in it that finds a file for the most rows."""
    found = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
    paths = {p.relative_to(folder).as_posix() for p in islice(found, _MOST_FILES) if p != table}
    listing = "\n".join(sorted(paths))
    reach: Counter[str] = Counter()
    for name, cells in columns.items():
        values = list(dict.fromkeys(filter(None, cells)))
        if 2 * len(values) < len(cells) or re.search("[{}:!]", name):
            continue
        shapes: Counter[tuple[str, ...]] = Counter()
        for value in values[:: len(values) // _SAMPLE + 1]:
            for match in islice(re.finditer(re.escape(value), listing), 4):
                start = listing.rfind("\n", 0, match.start()) + 1
                line = listing[start : start + 4096].partition("\n")[0]
                shapes[tuple(line.split(value))] += 1
        for pieces, _ in shapes.most_common(3):
            plain = (piece.replace("{", "{{").replace("}", "}}") for piece in pieces)
            if len(pieces) > 1:
                reach[f"{{{name}}}".join(plain)] = sum(v.join(pieces) in paths for v in values)
    rows = max(map(len, columns.values()))
    return next((pattern for pattern, count in reach.most_common(1) if 2 * count >= rows), None)


def _mappings(columns: Columns, study: Study | None, missing: set[str]) -> Iterator[str]:
    seen = {
        name: sorted({c for c in cells if c and c not in missing and fold(c) not in NOT_AVAILABLE})
        for name, cells in columns.items()
    }
    if study is None:
        yield "# Give a column the study's name, and its values the study's words:"
        for name, values in seen.items():
            if 1 < len(values) <= _MOST_VALUES:
                yield f"# NAME = {_entry(name, values)}"
        return
    names = {name: each.categories for name, each in study.variables.items()}
    if isinstance(study.target, Classes):
        names[study.target.column] = study.target.classes
    for name in study.columns:
        folded, words = {fold(column): column for column in columns}, names.get(name) or []
        like = [column for key, column in folded.items() if fold(name) in key]
        like += [folded[key] for key in get_close_matches(fold(name), folded)]
        source = name if name in columns else next(iter(like), "?")
        values = seen.get(source, [])
        strange = words and not set(map(fold, values)) <= set(map(fold, words))
        if source != name or strange:
            entry = _entry(source, values[:_MOST_VALUES] if strange else [])
            hint = f"  # The study's words: {', '.join(map(_quoted, words))}" if words else ""
            yield f"# {_key(name)} = {entry}{hint}"


def _entry(source: str, values: list[str]) -> str:
    pairs = ", ".join(f'{_key(value)} = "?"' for value in values)
    return f"{{ from = {_quoted(source)}, values = {{ {pairs} }} }}" if values else _quoted(source)
