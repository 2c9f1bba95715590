"""Figures as SVG."""

import io
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

_STYLE: Any = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.hashsalt": "gnnmed",
    "text.parse_math": False,
}


def _svg(figure: Figure) -> str:
    stream = io.StringIO()
    figure.savefig(stream, format="svg", metadata={"Date": None})
    return stream.getvalue()


@matplotlib.rc_context(_STYLE)
def roc_figure(curves: Mapping[str, tuple[Any, Any]]) -> str:
    """`curves` holds the truth and the scores for each name."""
    figure = Figure(figsize=(4.6, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.8", linestyle=":")
    for name, (truth, scores) in curves.items():
        _, rank = np.unique(-np.asarray(scores), return_inverse=True)
        positive = np.asarray(truth, float)
        false, true = (
            np.append(0, np.bincount(rank, w).cumsum()) for w in (1 - positive, positive)
        )
        axes.plot(false / max(false[-1], 1), true / max(true[-1], 1), label=name)
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", aspect="equal")
    axes.legend(loc="lower right", frameon=False)
    return _svg(figure)


@matplotlib.rc_context(_STYLE)
def forest_figure(rows: Mapping[str, tuple[float | None, list[float] | None]], label: str) -> str:
    """`rows` holds a value and its interval for each name."""
    figure = Figure(figsize=(4.6, 0.9 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for at, (value, interval) in enumerate(rows.values()):
        if interval:
            axes.hlines(at, interval[0], interval[1], color="C0")
        if value is not None:
            axes.plot(value, at, "o", color="C0", markersize=4)
    axes.set_yticks(range(len(rows)), [name[:30] for name in rows])
    axes.set(xlabel=label, ylim=(len(rows) - 0.4, -0.6))
    return _svg(figure)
