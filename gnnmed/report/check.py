"""The page of `gnnmed site check`. It shows patients' own data, and stays at the site."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch import Tensor

from gnnmed.chunks import load_chunk
from gnnmed.graphs.base import Layout
from gnnmed.layers.population import Phenotypes
from gnnmed.models.population import Population
from gnnmed.patients import Patient
from gnnmed.readers.cells import NUMBER, fold
from gnnmed.records.checking import Checked
from gnnmed.report.drawing import BLUE, COLOURS, FAINT, INK, as_svg, blank_chart, label
from gnnmed.report.page import render
from gnnmed.study import Study

_GRAPHS, _ROWS, _LISTED = 4, 300, 1000
_MOST_EDGES, _MOST_NAMES = 20_000, 45


def check_page(found: Checked) -> str:
    patients, figures = found.built.patients, {}
    if found.study and patients and found.study.layout.nodes == 1:
        rows = _spread_out(patients, _ROWS)
        figures[f"The features of {len(rows)} patients"] = _rows_figure(found.study, rows)
    elif found.study:
        for patient in _spread_out(patients, _GRAPHS):
            figures[f"Patient {patient.id}"] = _graph_figure(found.study.layout, patient)
    if found.study and patients and isinstance(found.study.model, Population):
        title = "The population graph: patients, joined to the mean of their phenotype group"
        figures[title] = _population_figure(
            found.study, found.study.model, _spread_out(patients, _ROWS)
        )
    names = found.records[0].fields if found.records else {}
    columns = {name: _summary([record.fields[name] for record in found.records]) for name in names}
    return render("check.html", found=found, columns=columns, figures=figures, listed=_LISTED)


def _spread_out(patients: Sequence[Patient], most: int) -> Sequence[Patient]:
    return patients[:: max(1, len(patients) // most)][:most]


def _summary(cells: list[str | None]) -> tuple[int, str]:
    """How many are missing, and what the rest hold."""
    counts = Counter(fold(cell) if NUMBER.fullmatch(cell) else cell for cell in cells if cell)
    if len(counts) > 8 and all(NUMBER.fullmatch(cell) for cell in counts):
        low, middle, high = np.quantile([float(cell) for cell in counts.elements()], [0, 0.5, 1])
        return cells.count(None), f"{low:g} to {high:g}, median {middle:g}"
    commonest = [f"{label(cell)} ({count:,})" for cell, count in counts.most_common(8)]
    return cells.count(None), ", ".join(commonest + ["…"] * (len(counts) > 8))


def _heat(axes: Axes, values: Tensor) -> None:
    reach = float(np.quantile(values.abs().numpy(), 0.99)) or 1.0
    image = axes.imshow(
        values.numpy(),
        aspect="auto",
        interpolation="nearest",
        cmap="RdBu_r",
        vmin=-reach,
        vmax=reach,
    )
    axes.figure.colorbar(image, ax=axes)


def _plane(x: Tensor) -> Tensor:
    """[rows, 2]: the first two principal components."""
    centred = torch.nn.functional.pad(x - x.mean(0), (0, 2, 0, 2))
    left, values, _ = torch.linalg.svd(centred, full_matrices=False)
    return (left * values)[:-2, :2]


@as_svg
def _graph_figure(layout: Layout, patient: Patient) -> Figure:
    graph = patient.first_graph(dense=layout.dense)
    if layout.dense:
        adj = (graph.adj if layout.adj is None else layout.adj).abs().triu(1)
        index, places = adj.nonzero(), layout.positions
        strength = adj[adj > 0] / adj.max()
    else:
        index, places = graph.edge_index.T, graph.get("pos")
        strength = torch.ones(len(index))
    x = graph.x.flatten(1)
    if places is None or places.shape[1] < 2:
        turn = torch.arange(len(x)) * 2 * torch.pi / len(x)
        places = torch.stack([turn.sin(), turn.cos()], dim=1)
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    drawing, features = figure.subplots(1, 2)
    every = len(index) // _MOST_EDGES + 1
    ends, widths = places[index[::every], :2].numpy(), 0.1 + 0.8 * strength[::every].numpy()
    lines = LineCollection(list(ends), linewidths=widths, color=FAINT, alpha=0.5, rasterized=True)
    drawing.add_collection(lines)
    drawing.scatter(
        *places[:, :2].T, s=min(30, 2000 / len(x)), color=BLUE, zorder=3, rasterized=True
    )
    for name, place in zip(layout.names if len(x) <= _MOST_NAMES else (), places, strict=False):
        drawing.annotate(label(name), place[:2].tolist(), xytext=(3, 3), textcoords="offset points")
    drawing.set(title=f"{len(x):,} nodes", aspect="equal")
    drawing.axis("off")
    _heat(features, x[:: len(x) // 500 + 1])
    if 0 < len(layout.names) == len(x) <= _MOST_NAMES // 2:
        features.set_yticks(range(len(x)), [label(name) for name in layout.names])
    features.set(xlabel="Step and feature" if layout.steps else "Feature", ylabel="Node")
    return figure


@as_svg
def _rows_figure(study: Study, patients: Sequence[Patient]) -> Figure:
    x, names = load_chunk(patients, dense=True).graphs.x.flatten(1), study.layout.feature_names
    figure, axes = blank_chart(9, 1.2 + 0.17 * min(x.shape[1], _MOST_NAMES))
    _heat(axes, x.T)
    if 0 < len(names) <= _MOST_NAMES:
        axes.set_yticks(range(len(names)), [label(name, 40) for name in names])
    axes.set_xlabel("Record, in the table's order")
    return figure


@as_svg
def _population_figure(study: Study, model: Population, patients: Sequence[Patient]) -> Figure:
    graphs = load_chunk(patients, dense=True).graphs
    phenotypes = Phenotypes(study.variables, model.linked(study.layout), model.bands)
    groups = phenotypes.membership(phenotypes(graphs.variables)).argmax(1)
    places = _plane(graphs.x.flatten(1))
    figure, axes = blank_chart(7, 5)
    for at, group in enumerate(groups.unique()):
        own, colour = places[groups == group], COLOURS[at % len(COLOURS)]
        ends = torch.stack([own, own.mean(0).expand_as(own)], dim=1).numpy()
        axes.add_collection(LineCollection(list(ends), linewidths=0.4, color=colour, alpha=0.4))
        axes.scatter(own[:, 0], own[:, 1], s=9, color=colour)
        axes.scatter(
            own[:, 0].mean(), own[:, 1].mean(), s=90, color=colour, edgecolor=INK, zorder=3
        )
    axes.set(xlabel="First principal component", ylabel="Second principal component")
    return figure
