"""Metrics, numbers and names as people read them."""

import inspect
from collections.abc import Sequence
from typing import Any

from gnnmed.estimates import Estimate
from gnnmed.graphs.base import Layout
from gnnmed.registry import Kind

SWAMPED = "swamped by noise"
CHANCE = {"auc": 0.5, "c_index": 0.5}
"""What a model that knows nothing would score."""

_LISTED = 12
_TITLES = {
    "auc": "AUC",
    "auprc": "Average precision",
    "brier": "Brier score",
    "c_index": "C-index",
    "mae": "Mean absolute error",
    "nrmse": "Normalised root mean square error",
    "r2": "R²",
    "rmse": "Root mean square error",
    "set_size": "Mean set size",
}


def title(name: str) -> str:
    if name.startswith(("dice_", "auc_")):
        metric, _, label = name.partition("_")
        return f"{title(metric)}: {label}"
    return _TITLES.get(name, name.replace("_", " ").capitalize())


def in_sentence(name: str) -> str:
    words = title(name)
    return words if name in (*CHANCE, "brier", "dice", "r2") else words.lower()


def number(value: float | None, places: int = 3) -> str:
    if value is None:
        return "–"
    places = max(0, places - max(0, len(f"{abs(value):.0f}") - 1))
    return f"{value:z,.{places}f}".replace("-", "−")


def percent(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{round(100 * value, 1 if value < 0.095 else 0):g}\N{NO-BREAK SPACE}%"


def span(interval: Sequence[float] | None, places: int = 2) -> str:
    return " to ".join(number(end, places) for end in interval or ())


def with_interval(estimate: Estimate) -> str:
    if estimate["swamped"]:
        return SWAMPED
    text = number(estimate["value"], 2)
    return f"{text} ({span(estimate['interval'])})" if estimate["interval"] else text


def power(value: float) -> str:
    """1e-05 → 10⁻⁵"""
    digits, _, exponent = f"{value:g}".partition("e")
    if not exponent:
        return digits
    raised = str(int(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    return f"10{raised}" if digits == "1" else f"{digits} × 10{raised}"


def about(kind: Kind) -> str:
    """The first line of what a model, a builder or a target says of itself."""
    text = type(kind).__doc__ or getattr(inspect.getmodule(type(kind)), "__doc__", None) or ""
    return text.strip().partition("\n")[0].replace("`", "")


def choices(kind: Kind) -> str:
    """The settings that differ from the defaults."""
    return _listed(kind.model_dump(mode="json", exclude_defaults=True, exclude={"kind", "names"}))


def _listed(value: Any) -> str:
    if isinstance(value, dict) and "sha256" in value:
        return value["name"]
    if isinstance(value, dict):
        nested = {k: isinstance(v, dict) and "sha256" not in v for k, v in value.items()}
        forms = {True: "{} ({})", False: "{} {}"}
        return "; ".join(forms[nested[k]].format(k, _listed(v)) for k, v in value.items())
    if isinstance(value, list):
        more = [f"and {len(value) - _LISTED} more"] * (len(value) > _LISTED)
        return ", ".join([*map(_listed, value[:_LISTED]), *more])
    return str(value).lower() if isinstance(value, bool) else str(value)


def node_names(layout: Layout) -> list[str]:
    word = "Node" if layout.positions is None else "Region"
    return list(layout.names) or [f"{word} {at + 1}" for at in range(layout.nodes or 0)]


def marker(layout: Layout) -> str:
    """What a group explanation ranks."""
    return "feature" if layout.tabular else "node" if layout.positions is None else "region"


def marker_names(layout: Layout) -> list[str]:
    return list(layout.feature_names) if layout.tabular else node_names(layout)
