"""What all figures share. Each is SVG whose text stays text, so that a journal can set it."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, FAINT, RULE = "#1c2430", "#5d6878", "#c9d0d9"
BLUE, ORANGE = "#1f5a96", "#c85f14"
COLOURS = [BLUE, ORANGE, "#2f8a6b", "#8d5aa8", "#b3364b", "#7a6a1f", "#3d9bc2", FAINT]

_STYLE: Any = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9.5,
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "ytick.labelcolor": INK,
    "xtick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "gnnmed",
}

P = ParamSpec("P")


def as_svg(draw: Callable[P, Figure]) -> Callable[P, str]:
    @wraps(draw)
    def drawn(*arguments: P.args, **named: P.kwargs) -> str:
        stream = io.StringIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The reader's own fonts will have it.
            draw(*arguments, **named).savefig(stream, format="svg", metadata={"Date": None})
        return stream.getvalue()

    return drawn


def blank_chart(width: float = 3.3, height: float = 3.3) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots()


def label(text: str, most: int = 24) -> str:
    """Users' text, short enough for a figure and without what XML cannot hold."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    tail = most // 3  # Names that start alike differ at their ends.
    return text if len(text) <= most else f"{text[: most - tail - 1]}…{text[-tail:]}"
