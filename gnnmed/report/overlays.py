"""Pictures of one patient's labels and uncertainty. They never leave the patient's site."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:  # Every study imports this module, and few of them draw.
    from matplotlib.figure import Figure

_MOST_NAMED = 12


def palette(classes: int) -> NDArray[np.float64]:
    """[classes, 3] distinct colours. The first is black."""
    from matplotlib import colormaps

    colours = colormaps["turbo"]((np.arange(classes) * 0.381966 + 0.4) % 1)[:, :3]
    colours[0] = 0
    return colours


def slices_overlay(
    picture: NDArray[Any],
    labels: NDArray[Any],
    uncertainty: NDArray[Any] | None,
    classes: Sequence[str],
) -> bytes:
    """A picture, or the three slices of a volume that hold the most labels."""

    def view(values: NDArray[Any], axis: int) -> NDArray[Any]:
        if values.ndim == 2:
            return values
        fullest = (labels > 0).sum(tuple({0, 1, 2} - {axis})).argmax()
        return np.rot90(values.take(fullest, axis))

    figure, panels = _panels(3 if picture.ndim == 3 else 1)
    for axis, (left, right) in enumerate(panels):
        found = view(labels, axis)
        left.imshow(view(picture, axis), cmap="gray", vmin=0, vmax=255)
        left.imshow(np.dstack([palette(len(classes))[found], 0.5 * (found > 0)]))
        if uncertainty is None:
            right.remove()
        else:
            right.imshow(view(uncertainty, axis), cmap="magma", vmin=0, vmax=1)
    return _finished(figure, classes)


def surface_overlay(
    vertices: NDArray[Any], labels: NDArray[Any], uncertainty: NDArray[Any], classes: Sequence[str]
) -> bytes:
    """A surface from the left and from the right."""
    figure, panels = _panels(2)
    for side, (left, right) in zip((-1, 1), panels, strict=True):
        order = np.argsort(side * vertices[:, 0])
        points = side * vertices[order, 1], vertices[order, 2]
        style = {"s": max(0.5, 1e5 / len(order)), "linewidths": 0}
        left.scatter(*points, c=palette(len(classes))[labels[order]], **style)
        right.scatter(*points, c=uncertainty[order], cmap="magma", vmin=0, vmax=1, **style)
    return _finished(figure, classes)


def _panels(count: int) -> tuple["Figure", Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 2 + count))
    panels = figure.subplots(count, 2, squeeze=False)
    figure.subplots_adjust(0.01, 0.12, 0.99, 0.92, 0.03, 0.03)
    for panel in panels.flat:
        panel.set_aspect("equal")
        panel.set_axis_off()
    panels[0, 0].set_title("Labels", fontsize=9)
    panels[0, 1].set_title("Uncertainty", fontsize=9)
    return figure, panels


def _finished(figure: "Figure", classes: Sequence[str]) -> bytes:
    from matplotlib.patches import Patch

    if len(classes) <= _MOST_NAMED:
        keys = [Patch(color=colour) for colour in palette(len(classes))[1:]]
        legend = figure.legend(keys, classes[1:], loc="lower center", ncols=4, fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=110)
    return stream.getvalue()
