"""The files that a sweep or a comparison leaves: tables in CSV and LaTeX, plots, and a page."""

import math
from collections import defaultdict
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, ScalarFormatter

from gnnmed.report import words
from gnnmed.report.drawing import BLUE, COLOURS, FAINT, as_svg, blank_chart, label
from gnnmed.report.page import render
from gnnmed.report.spreadsheet import csv_text
from gnnmed.storage.files import write_whole
from gnnmed.terminal.stopping import uninterrupted
from gnnmed_sim.experiment import Findings

CAUTION = (
    "These figures are exact. Comparing or tuning settings on real patients is not covered by a "
    "study's ε."
)

_EPSILON = "privacy.epsilon"
_MOST_ROWS = 60
_LATEX = {ord(c): f"\\{c}" for c in "&%$#_{}"} | {
    ord("\\"): r"\textbackslash{}",
    ord("~"): r"\textasciitilde{}",
    ord("^"): r"\textasciicircum{}",
    ord("<"): r"\textless{}",
    ord(">"): r"\textgreater{}",
    ord("["): "{[}",
    ord("−"): "$-$",
    ord("–"): "--",
    ord("²"): "$^2$",
}


def readable(findings: Findings) -> list[dict[str, str]]:
    """Each method's headline and its difference from the first method's, with 95 % intervals."""
    headline = findings.study.target.headline

    def text(value: float, low: float, high: float) -> str:
        if math.isnan(value + low + high):
            return words.number(None if math.isnan(value) else value)
        return f"{words.number(value)} ({words.span([low, high], 3)})"

    return [
        {
            "Method": name,
            words.title(headline): text(*row[[headline, "low", "high"]]),
            "Difference": text(*row[["difference", "difference_low", "difference_high"]])
            if at
            else "",
            **({"Tuned to": row["tuned"]} if "tuned" in row else {}),
        }
        for at, (name, row) in enumerate(findings.table.iterrows())
    ]


def write_findings(findings: Findings, out: Path | str) -> None:
    (out := Path(out)).mkdir(parents=True, exist_ok=True)
    rows, title = readable(findings), words.title(findings.study.target.headline)
    drawn = {"methods": _methods_figure(findings, title)}
    if findings.curves.notna().any(axis=None):
        drawn["learning"] = _learning_figure(findings.curves.dropna(axis=1, how="all"), title)
    if all(_EPSILON in method.settings for method in findings.methods.values()):
        drawn["epsilon"] = _epsilon_figure(findings, title)
    by_site = findings.by_site.astype(object).where(findings.by_site.notna(), None)
    files = {
        "methods.csv": csv_text(findings.table.reset_index(names="method")),
        "methods.tex": _latex(rows),
        "sites.csv": csv_text(findings.by_site.reset_index(names="site")),
        "learning.csv": csv_text(findings.curves.reset_index(names="rounds")),
        "findings.html": render(
            "findings.html",
            findings=findings,
            rows=rows,
            by_site=by_site,
            drawn=drawn,
            caution=CAUTION,
        ),
    }
    with uninterrupted():
        for name in ("learning", "epsilon"):
            (out / f"{name}.svg").unlink(missing_ok=True)
        for name, content in (files | {f"{name}.svg": svg for name, svg in drawn.items()}).items():
            write_whole(out / name, content)


def _latex(rows: list[dict[str, str]]) -> str:
    header, *body = (
        " & ".join(label(cell, 1000).translate(_LATEX) for cell in cells) + r" \\"
        for cells in [list(rows[0]), *(list(row.values()) for row in rows)]
    )
    begin = rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


@as_svg
def _methods_figure(findings: Findings, title: str) -> Figure:
    table = findings.table.head(_MOST_ROWS)
    figure = Figure(figsize=(8, 0.9 + 0.28 * len(table)), layout="constrained")
    level, gap = figure.subplots(1, 2, sharey=True)
    places = range(len(table))
    for axes, (value, low, high), name in (
        (level, (findings.study.target.headline, "low", "high"), title),
        (gap, ("difference", "difference_low", "difference_high"), "Difference from the first"),
    ):
        axes.hlines(places, table[low], table[high], color=BLUE)
        axes.plot(table[value], places, "s", color=BLUE, markersize=4)
        axes.set_xlabel(name)
    gap.axvline(0, color=FAINT, linestyle=":")
    level.set_yticks(places, [label(name, 48) for name in table.index])
    level.set_ylim(len(table) - 0.4, -0.6)
    return figure


def _lines_figure(lines: dict[str, pd.DataFrame], x: str, y: str) -> Figure:
    """Each frame has a `value`, and may have its `low` and `high`, along a logarithmic index."""
    figure, axes = blank_chart(8, 3.4)
    drawn = []
    for line, colour in zip(lines.values(), COLOURS, strict=False):
        drawn += axes.plot(line["value"], "o-", color=colour, markersize=3.5, linewidth=1.3)
        if "low" in line:
            axes.fill_between(line.index, line["low"], line["high"], color=colour, alpha=0.12, lw=0)
    axes.set_xscale("log", base=2)
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
    axes.set(xlabel=x, ylabel=y)
    figure.legend(
        drawn, [label(name, 48) for name in lines][: len(drawn)], loc="outside right upper"
    )
    return figure


@as_svg
def _learning_figure(curves: pd.DataFrame, title: str) -> Figure:
    lines = {name: curve.dropna().to_frame("value") for name, curve in curves.items()}
    return _lines_figure(lines, "Rounds of training", title)


@as_svg
def _epsilon_figure(findings: Findings, title: str) -> Figure:
    families: dict[str, dict[str, float]] = defaultdict(dict)
    for name, method in findings.methods.items():
        rest = ", ".join(f"{k}={v}" for k, v in method.settings.items() if k != _EPSILON)
        families[rest or findings.study.name][name] = float(method.settings[_EPSILON])
    table = findings.table.rename(columns={findings.study.target.headline: "value"})
    lines = {k: table.loc[list(at)].rename(index=at).sort_index() for k, at in families.items()}
    figure = _lines_figure(lines, "ε", title)
    figure.axes[0].set_xticks(sorted({e for at in families.values() for e in at.values()}))
    return figure
