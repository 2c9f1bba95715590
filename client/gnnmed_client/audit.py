"""The audit log's format: each entry names the hash of the one before, and the last is signed.

Nothing in an entry comes from a patient's record, so the log can be shown to an auditor whole.
"""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

Entry = dict[str, Any]


class Broken(Exception):
    """An audit log that is not as it was written."""


class Head(NamedTuple):
    """The end of a chain, with what a restored ledger must know of the entries that it lost."""

    number: int = 0
    hash: str = ""
    epsilon: float = 0.0
    """The sum over every approval so far, refunded or not."""
    delta: float = 0.0
    withdrawals: int = 0

    def signed(self, key: Ed25519PrivateKey) -> bytes:
        text = json.dumps(self).encode()
        return key.sign(b"gnnmed head 1" + text).hex().encode() + b" " + text

    @classmethod
    def verified(cls, signed: bytes, key: Ed25519PublicKey) -> Self:
        signature, _, text = signed.rstrip().partition(b" ")
        try:
            key.verify(bytes.fromhex(signature.decode()), b"gnnmed head 1" + text)
        except (InvalidSignature, ValueError):
            raise Broken("The head of the log does not carry this site's signature.") from None
        return cls(*json.loads(text))


class Totals(NamedTuple):
    """All that a ledger knows of budgets."""

    epsilon: float
    delta: float
    costs: dict[str, dict[str, float]]
    """μ², by study and by query."""

    def agrees_with(self, other: Self) -> bool:
        def flat(totals: Self) -> dict[tuple[str, str], float]:
            costs = {(s, q): c for s, each in totals.costs.items() for q, c in each.items()}
            return {("", "epsilon"): totals.epsilon, ("", "delta"): totals.delta} | costs

        mine, theirs = flat(self), flat(other)
        return mine.keys() == theirs.keys() and all(math.isclose(mine[k], theirs[k]) for k in mine)


def amount(value: float) -> float | str:
    """For JSON, which has no infinity: the ε of a study without noise. `float` reads either."""
    return value if math.isfinite(value) else "inf"


def line(number: int, previous: str, event: str, facts: Entry) -> str:
    time = datetime.now(UTC).isoformat(timespec="seconds")
    entry = {"number": number, "time": time, "event": event, **facts, "previous": previous}
    return json.dumps(entry, allow_nan=False)


def hash_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def verify(lines: Iterable[str], heads: Collection[Head]) -> list[Entry]:
    """The entries of a chain that is unbroken and passes through each of `heads`."""
    entries, hashes = [], [""]
    for number, text in enumerate(lines, 1):
        try:
            entry = json.loads(text)
            placed, previous, _ = entry["number"], entry["previous"], entry["event"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise Broken(f"Entry {number} cannot be read.") from None
        if placed != number:
            raise Broken(f"Entry {number} is missing or out of order.")
        if previous != hashes[-1]:
            raise Broken(f"Entry {number} does not follow from the one before: one was changed.")
        entries.append(entry)
        hashes.append(hash_of(text))
    missed = [head for head in heads if hashes[head.number : head.number + 1] != [head.hash]]
    signed = max((head.number for head in heads if head not in missed), default=0)
    owned_up_to = {lost for entry in entries[:signed] for lost in entry.get("lost_heads", ())}
    for head in missed:
        if head.hash in owned_up_to:
            continue
        if head.number > len(entries):
            raise Broken(f"The log ends at entry {len(entries)}, but {head.number} were signed.")
        raise Broken(f"Entry {head.number} is not the one that was signed.")
    return entries


def recompute(entries: Iterable[Entry]) -> Totals:
    """What the ledger should say, from the log alone."""
    held: dict[object, tuple[float, float]] = {}
    refundable: set[str] = set()
    costs: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for entry in entries:
        match entry["event"]:
            case "approved":
                held[entry["study"]] = float(entry["epsilon"]), entry["delta"]
                refundable.add(entry["study"])
            case "released":
                costs[entry["study"]][entry["query"]] += entry["cost"]
                refundable.discard(entry["study"])
            case "ended" if entry["study"] in refundable:
                del held[entry["study"]]
            case "recovered":
                held[entry["number"]] = float(entry["epsilon"]), entry["delta"]
                refundable.clear()
    epsilon, delta = (math.fsum(pair[at] for pair in held.values()) for at in (0, 1))
    return Totals(epsilon, delta, {study: dict(each) for study, each in costs.items()})
