"""Metrics, numbers and names as people read them."""

from collections.abc import Sequence

from gnnmed.estimates import Estimate
from gnnmed.graphs.base import Layout

SWAMPED = "swamped by noise"
CHANCE = {"auc": 0.5, "c_index": 0.5}
"""What a model that knows nothing would score."""

_TITLES = {
    "auc": "AUC",
    "auprc": "Average precision",
    "brier": "Brier score",
    "c_index": "C-index",
    "mae": "Mean absolute error",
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
    return f"{100 * value:.{1 if 0 < value < 0.095 else 0}f}\N{NO-BREAK SPACE}%"


def span(interval: Sequence[float] | None, places: int = 2) -> str:
    return " to ".join(number(end, places) for end in interval or ())


def with_interval(estimate: Estimate) -> str:
    if estimate["swamped"]:
        return SWAMPED
    text = number(estimate["value"], 2)
    return f"{text} ({span(estimate['interval'])})" if estimate["interval"] else text


def node_names(layout: Layout) -> list[str]:
    word = "Node" if layout.positions is None else "Region"
    return list(layout.names) or [f"{word} {at + 1}" for at in range(layout.nodes or 0)]
