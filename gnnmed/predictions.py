"""Exact predictions for patients at hand. They stay wherever those patients' records are."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnnmed.adaptation.local import each_site
from gnnmed.chunks import Chunk
from gnnmed.network import Network
from gnnmed.patients import Patient, by_site
from gnnmed.pyg import Data
from gnnmed.queries.evaluation import subgroup_levels
from gnnmed.tasks.base import Task
from gnnmed.uncertainty.conformal import exact_threshold
from gnnmed.uncertainty.distance import distance, unfamiliar
from gnnmed.uncertainty.opinions import mean_over_outputs, uncertainty


@torch.no_grad()
def predict(network: Network, patients: Sequence[Patient]) -> pd.DataFrame:
    """A row for each case: `patient`, `site`, the task's columns, the flags, and `labelled`."""
    network.eval()
    frames = []
    for own in each_site(network, patients):
        frames += [_rows(network, chunk) for chunk in network.chunks(own)]
    rows = pd.concat(frames, ignore_index=True)
    order = {(patient.id, patient.site): at for at, patient in enumerate(patients)}
    places = [order[key] for key in zip(rows["patient"], rows["site"], strict=True)]
    return rows.iloc[np.argsort(places, kind="stable")].reset_index(drop=True)


def predict_locally(
    network: Network, patients: Sequence[Patient], calibrating: Sequence[Patient]
) -> pd.DataFrame:
    """As `predict`, but a site that has some of `calibrating` sizes its sets on them."""
    own, frames, coverage = by_site(calibrating), [], network.study.uncertainty.coverage
    local = copy.deepcopy(network)
    for site, tested in by_site(patients).items():
        threshold = exact_threshold(local, own[site], coverage) if site in own else None
        local.threshold.copy_(network.threshold if threshold is None else threshold)
        frames.append(predict(local, tested))
    return pd.concat(frames, ignore_index=True)


def artefacts(
    network: Network, patients: Sequence[Patient]
) -> Iterator[tuple[Patient, int, str, bytes]]:
    """Masks and the like: each with its patient, the case's number and the file's suffix."""
    network.eval()
    if type(network.task).artefacts is Task.artefacts:
        return
    for own in each_site(network, patients):
        for chunk in network.chunks(own):
            with torch.no_grad():
                graphs = network.prepare(chunk.graphs)
                made = network.task.artefacts(network(graphs)[0], graphs, network.threshold)
            seen: Counter[int] = Counter()
            for owner, files in zip(chunk.owner.tolist(), made, strict=False):
                seen[owner] += 1
                yield from ((chunk.patients[owner], seen[owner], *f) for f in files.items())


def _rows(network: Network, chunk: Chunk) -> pd.DataFrame:
    graphs = network.prepare(chunk.graphs)
    outputs, _ = network(graphs)
    owners = [chunk.patients[at] for at in chunk.owner.tolist()]
    strange = unfamiliar(network, distance(network, chunk.graphs))
    unsure = _unsure(network, graphs, outputs).expand(chunk.cases).tolist()
    columns = {
        "patient": [patient.id for patient in owners],
        "site": [patient.site for patient in owners],
        **_records(chunk),
        **({"start": graphs.start.tolist()} if "start" in graphs else {}),
        **network.task.report(outputs, graphs, network.threshold),
        **{name: each.tolist() for name, each in uncertainty(network, graphs, outputs).items()},
        "unfamiliar": strange,
        "refer": [bool(one or other) for one, other in zip(strange, unsure, strict=True)],
        **_subgroups(network, graphs),
        "labelled": graphs.labelled.tolist(),
    }
    rows = pd.DataFrame(columns)
    return rows.drop_duplicates("patient") if network.task.per == "patient" else rows


def _records(chunk: Chunk) -> dict[str, list[str | None]]:
    if not any(patient.records for patient in chunk.patients):
        return {}
    names = [iter(patient.records) for patient in chunk.patients]
    return {"record": [next(names[at], None) for at in chunk.owner.tolist()]}


def _unsure(network: Network, graphs: Data, outputs: Tensor) -> Tensor:
    least, chances = network.study.uncertainty.refer_below, network.task.chances(outputs)
    if least is not None and chances is not None:
        return mean_over_outputs(network, graphs, chances.amax(-1)) < least
    undecided = network.task.undecided(outputs, network.threshold)
    return torch.tensor(False) if undecided is None else undecided


def _subgroups(network: Network, graphs: Data) -> dict[str, Any]:
    study, columns = network.study, {}
    for name, levels in subgroup_levels(study, graphs.variables).items():
        names = [*study.evaluation.names(name, study.variables[name]), None]
        columns[f"subgroup_{name}"] = [names[level] for level in levels.tolist()]
    return columns
