"""The charts of a report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gnnmed.estimates import Estimate
from gnnmed.report import words
from gnnmed.report.drawing import (
    BLUE,
    COLOURS,
    FAINT,
    INK,
    ORANGE,
    RULE,
    as_svg,
    blank_chart,
    label,
)
from gnnmed.tasks.base import Chart
from gnnmed.tasks.curves import Curve

_WIDTH, _ROW = 4.7, 0.215


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [label(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.7)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _legend(axes: Axes, lines: list[Any], names: Sequence[str], place: Any) -> None:
    if len(lines) > 1:
        axes.legend(lines, [label(name) for name in names], loc=place, handlelength=1.4)


@as_svg
def forest_figure(
    rows: Mapping[str, Estimate], overall: Estimate, title: str, reference: float | None
) -> Figure:
    """A row for each site or subgroup, and a diamond for all patients together."""
    figure, axes = blank_chart(_WIDTH, 0.75 + _ROW * (len(rows) + 1))
    if reference is not None:
        axes.axvline(reference, color=FAINT, linestyle=":", linewidth=0.9)
    for at, estimate in enumerate([*rows.values(), overall]):
        value, interval, last = estimate["value"], estimate["interval"], at == len(rows)
        if value is not None and last and interval:
            corners = [interval[0], value, interval[1], value], [at, at - 0.32, at, at + 0.32]
            axes.fill(*corners, color=ORANGE, linewidth=0)
            axes.axvline(value, color=ORANGE, linewidth=0.6, alpha=0.6, zorder=0)
        elif value is not None:
            axes.plot(interval or [], [at] * len(interval or []), color=BLUE, linewidth=1.1)
            axes.plot(value, at, "s", color=BLUE, markersize=4)
        axes.text(
            1.04,
            at,
            words.with_interval(estimate),
            transform=axes.get_yaxis_transform(),
            va="center",
            fontsize=8.5,
            color=FAINT if value is None else INK,
            style="italic" if estimate["swamped"] else "normal",
            weight="bold" if last else "normal",
        )
    _name_rows(axes, [*rows, "All"])
    axes.get_yticklabels()[-1].set_fontweight("bold")
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.set_xlabel(title)
    return figure


def _unit_square(x: str, y: str) -> tuple[Figure, Axes]:
    figure, axes = blank_chart()
    axes.plot([0, 1], [0, 1], color=FAINT, linestyle=":", linewidth=0.9)
    axes.set(xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure, axes


@as_svg
def roc_figure(curves: Mapping[str, Curve]) -> Figure:
    figure, axes = _unit_square("1 − specificity", "Sensitivity")
    lines = [
        axes.plot(*curve.roc(), color=colour, linewidth=1.3, zorder=10 - at)[0]
        for at, (curve, colour) in enumerate(zip(curves.values(), COLOURS, strict=False))
    ]
    _legend(axes, lines, list(curves), "lower right")
    return figure


@as_svg
def reliability_figure(curves: Mapping[str, Curve], groups: int) -> Figure:
    figure, axes = _unit_square("Predicted probability", "Observed frequency")
    lines = [
        axes.plot(*curve.reliability(groups), "o-", color=colour, linewidth=1.1, markersize=4)[0]
        for curve, colour in zip(curves.values(), COLOURS, strict=False)
    ]
    _legend(axes, lines, list(curves), "upper left")
    return figure


@as_svg
def chart_figure(chart: Chart) -> Figure:
    figure, axes = blank_chart()
    named = {name: line for name, line in chart.lines.items() if name}
    axes.plot(*chart.lines.get("", ([], [])), color=FAINT, linestyle=":", linewidth=0.9)
    lines = [
        axes.plot(*line, color=colour, linewidth=1.3)[0]
        for line, colour in zip(named.values(), COLOURS, strict=False)
    ]
    _legend(axes, lines, list(named), "best")
    axes.set(xlabel=label(chart.axes[0], 40), ylabel=label(chart.axes[1], 40))
    return figure


@as_svg
def referral_figure(rows: Sequence[Mapping[str, float | None]]) -> Figure:
    figure, axes = blank_chart()
    (metric,) = set(rows[0]) - {"referred"}
    shares, values = (np.array([row[key] for row in rows], float) for key in ("referred", metric))
    axes.plot(shares, values, "o-", color=BLUE, markersize=3.5, linewidth=1.3)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel="Cases referred, least certain first")
    axes.set(ylabel=f"{words.title(metric)} among the rest")
    return figure


@as_svg
def shift_figure(sites: Mapping[str, Mapping[str, Any]]) -> Figure:
    figure = Figure(figsize=(_WIDTH, 0.95 + _ROW * len(sites)), layout="constrained")
    panels = {"features": "Features\n(within-site SDs)", "labels": "Labels\n(0 to 1)"}
    both = figure.subplots(1, 2, sharey=True)
    for axes, (key, title), colour in zip(both, panels.items(), COLOURS, strict=False):
        for at, row in enumerate(sites.values()):
            if row.get(key) is None:
                place = axes.get_yaxis_transform()
                axes.text(0.03, at, "swamped", transform=place, **_NOTE)
            else:
                axes.barh(at, row.get(f"{key}_noise", 0), 0.8, color=RULE, alpha=0.6)
                axes.plot([0, row[key]], [at, at], "o-", color=colour, markevery=[1], markersize=4)
        _name_rows(axes, list(sites))
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.set(xlabel=title, xlim=(0, None))
    return figure


_NOTE: Any = {"va": "center", "fontsize": 8.5, "color": FAINT, "style": "italic"}


@as_svg
def ranking_figure(names: Sequence[str], values: Sequence[float], title: str, bar: float) -> Figure:
    """Bars in the order given. Those that reach beyond `bar` stand out."""
    figure, axes = blank_chart(_WIDTH, 0.75 + _ROW * len(names))
    colours = [ORANGE if value > bar else RULE if bar else BLUE for value in values]
    axes.barh(range(len(names)), values, 0.68, color=colours)
    axes.axvline(bar, color=FAINT, linestyle=":" if bar else "-", linewidth=0.9)
    _name_rows(axes, names)
    axes.set_xlabel(title)
    return figure


@as_svg
def budget_figure(parts: Mapping[str, Mapping[int, float]]) -> Figure:
    """For each part of the patients, the share that each numbered release takes."""
    figure, axes = blank_chart(6.4, 0.7 + 0.36 * len(parts))
    for at, shares in enumerate(parts.values()):
        start = 0.0
        for place, (release, share) in enumerate(shares.items()):
            colour = BLUE if place % 2 == 0 else "#5f8cba"
            axes.barh(at, share, 0.7, start, color=colour, edgecolor="white", linewidth=0.6)
            if share >= 0.045:
                middle = start + share / 2
                axes.text(middle, at, str(release), ha="center", va="center", color="white")
            start += share
    _name_rows(axes, list(parts))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="Share of each patient's budget", xlim=(0, 1))
    return figure
