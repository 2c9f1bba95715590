"""The list of key fingerprints that a consortium signs off: a site's name and its key to a line."""

import hashlib
import re
from pathlib import Path

from gnnmed.errors import InputError, InputErrors
from gnnmed.link import wire

_LINE = re.compile(rf"({wire.NAME})[\s,;]+([0-9a-fA-F]{{64}})")


def read_peers(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError("This is not UTF-8 text.", file=path, mend="Save it as UTF-8.") from None
    peers: dict[str, str] = {}
    faults = []
    for number, line in enumerate(lines, 1):
        if not (text := line.partition("#")[0].strip()):
            continue
        if not (parts := _LINE.fullmatch(text)):
            faults.append((number, "This is not a name and 64 hexadecimal digits."))
        elif peers.setdefault(parts[1], parts[2].lower()) != parts[2].lower():
            faults.append((number, f"{parts[1]} has a second key."))
        elif list(peers.values()).count(parts[2].lower()) > 1:
            faults.append((number, f"{parts[1]} has the key of another site."))
    if faults:
        problems = [InputError(rule, file=path, place=f"line {number}") for number, rule in faults]
        raise InputErrors(problems, mend="Use the line that `gnnmed site status` gives each site.")
    return peers


def peers_text(peers: dict[str, str]) -> str:
    return "".join(f"{name} {key}\n" for name, key in sorted(peers.items()))


def peers_digest(peers: dict[str, str]) -> str:
    """Short enough to read out at a meeting. Order, comments and spacing do not change it."""
    return hashlib.sha256(peers_text(peers).encode()).hexdigest()[:32]
