"""A patient's graphs, kept in one private file and read when they are needed."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from gnnmed.frames.base import Frame
from gnnmed.pyg import Data


@dataclass(frozen=True)
class Patient:
    id: str
    site: str
    file: Path
    nbytes: int
    records: tuple[str, ...] = ()
    """For each case, the file or row that it came from, where the id alone does not tell."""

    def stacked(self) -> dict[str, Tensor]:
        """Dense graphs: each attribute, with the case as its first axis."""
        return load_file(self.file)

    def graphs(self) -> list[Data]:
        """Sparse graphs, one for each case."""
        return unpacked(load_file(self.file))

    def first_graph(self, *, dense: bool) -> Data:
        if dense:
            return Data(**{name: values[0] for name, values in self.stacked().items()})
        return self.graphs()[0]


def packed(graphs: list[Data]) -> dict[str, Tensor]:
    """The graphs' tensors, each under its case's number and its name."""
    return {
        f"{case}/{name}": value.clone(memory_format=torch.contiguous_format)
        for case, graph in enumerate(graphs)
        for name, value in _stored(graph).items()
    }


def unpacked(tensors: dict[str, Tensor]) -> list[Data]:
    cases: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        case, name = key.split("/", 1)
        cases[int(case)][name] = value
    return [_restored(cases[case]) for case in sorted(cases)]


def _stored(graph: Data) -> dict[str, Tensor]:
    tensors = graph.to_dict()
    frame = tensors.pop("frame").stored() if "frame" in tensors else {}
    return tensors | {f"frame/{name}": value for name, value in frame.items()}


def _restored(tensors: dict[str, Tensor]) -> Data:
    graph = Data(**{name: value for name, value in tensors.items() if "/" not in name})
    if frame := {k.removeprefix("frame/"): v for k, v in tensors.items() if "/" in k}:
        graph.frame = Frame.restored(frame)
    return graph


def save_graphs(path: Path, graphs: list[Data], *, dense: bool) -> None:
    if dense:
        tensors = {name: torch.stack([g[name] for g in graphs]) for name in graphs[0].to_dict()}
    else:
        tensors = packed(graphs)
    # Nothing knows of the file until this returns, so it need not appear all at once.
    with open(path, "wb", opener=partial(os.open, mode=0o600)) as stream:
        stream.write(save(tensors))


def by_site(patients: Sequence[Patient]) -> dict[str, list[Patient]]:
    sites = defaultdict(list)
    for patient in patients:
        sites[patient.site].append(patient)
    return dict(sites)


def shuffled(patients: Sequence[Patient]) -> list[Patient]:
    """In an order that looks random, and follows from their ids alone."""
    return sorted(patients, key=lambda patient: hashlib.sha256(patient.id.encode()).digest())
