"""Regions and edges where they lie: inside the outline of the study's atlas, if it has one."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy import ndimage

from gnnmed.readers.atlas import read_atlas
from gnnmed.report.drawing import BLUE, FAINT, ORANGE, RULE, as_svg
from gnnmed.study import Study
from gnnmed.tasks.histograms import Array

_VIEWS = [(0, 1, "L", "R"), (1, 2, "P", "A"), (0, 2, "L", "R")]
"""From above, from the side and from behind: two axes, and the ends of the first."""
_CELL = 2.0
_MOST_NUMBERED = 12


@as_svg
def brain_figure(
    study: Study,
    values: Array,
    marked: Sequence[int],
    edges: Mapping[tuple[int, int], float],
    *,
    faint: bool = False,
) -> Figure:
    """`marked` regions are numbered: orange above zero and blue below, or hollow if `faint`."""
    layout, atlas = study.layout, getattr(study.graph, "atlas", None)
    assert layout.positions is not None
    positions = layout.positions.numpy()
    voxels = _voxels(atlas.path) if atlas else None
    extent = np.ptp(positions if voxels is None else voxels[0], axis=0)
    extent = extent.clip(extent.max() / 3 + 1e-9)
    figure = Figure(figsize=(7.2, 2.9), layout="constrained")
    panels = figure.subplots(1, 3, width_ratios=[extent[view[0]] for view in _VIEWS])
    strength = np.abs(values) / max(np.abs(values).max(), 1e-12)
    heaviest = max(map(abs, edges.values()), default=1.0) or 1.0
    for axes, (across, up, left, right) in zip(panels, _VIEWS, strict=True):
        flat = positions[:, [across, up]]
        if voxels is not None:
            _outline(axes, voxels[0][:, [across, up]], voxels[1])
            for place, letter in ((0.02, left), (0.98, right)):
                axes.text(place, 0.02, letter, transform=axes.transAxes, ha="center", color=FAINT)
        elif layout.adj is not None:
            links = flat[layout.adj.triu().nonzero().numpy()]
            axes.add_collection(LineCollection(list(links), colors=RULE, linewidths=0.5, zorder=0))
        axes.scatter(*flat.T, 2 + 16 * strength**2, FAINT, alpha=0.45, linewidths=0)
        for ends, value in edges.items():
            width = 0.4 + 1.8 * abs(value) / heaviest
            axes.plot(*flat[list(ends)].T, color=_colour(value), linewidth=width, alpha=0.55)
        for rank, at in reversed(list(enumerate(marked))):
            numbered, order = rank < _MOST_NUMBERED, 3 + len(marked) - rank
            size = 110 + 90 * strength[at] if numbered else 30
            fill, ink = ("white", FAINT) if faint else (_colour(values[at]), "white")
            axes.scatter(*flat[at], size, fill, edgecolors=ink, linewidths=0.8, zorder=order)
            if numbered:
                middle = {"ha": "center", "va": "center_baseline", "zorder": order}
                axes.text(*flat[at], str(rank + 1), color=ink, fontsize=7.5, **middle)
        axes.set_aspect("equal")
        axes.set_axis_off()
    return figure


def _colour(value: float) -> str:
    return ORANGE if value >= 0 else BLUE


@lru_cache(maxsize=2)
def _voxels(path: Path) -> tuple[Array, float]:
    """Where the atlas's labelled voxels are, and their width, in millimetres."""
    atlas = read_atlas(path)
    turn, origin = atlas.affine[:3, :3], atlas.affine[:3, 3]
    return np.argwhere(atlas.regions >= 0) @ turn.T + origin, float(np.abs(turn).max())


def _outline(axes: Axes, points: Array, width: float) -> None:
    """A glass view: darker where more of the atlas lies along the line of sight."""
    cell = max(_CELL, width)
    bins = [np.arange(a.min() - 3.5 * cell, a.max() + 4 * cell, cell) for a in points.T]
    depth = ndimage.gaussian_filter(np.histogramdd(points, bins)[0], 0.9).T
    centres = [(edges[1:] + edges[:-1]) / 2 for edges in bins]
    levels = depth.max() * np.array([0.1, 0.4, 0.7, 1.01])
    axes.contourf(*centres, depth, levels, colors=["#f3f5f8", "#e9edf2", "#dfe5ec"], zorder=-1)
    axes.contour(*centres, depth, levels[:1], colors=FAINT, linewidths=0.8, zorder=0)
