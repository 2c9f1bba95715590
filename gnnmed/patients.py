"""A patient's graphs, kept in one private file and read when they are needed."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch_geometric.data import Data

from gnnmed.files import write_whole


@dataclass(frozen=True)
class Patient:
    id: str
    site: str
    file: Path
    nbytes: int

    def stacked(self) -> dict[str, Tensor]:
        """Dense graphs: each attribute, with the case as its first axis."""
        return load_file(self.file)

    def graphs(self) -> list[Data]:
        """Sparse graphs, one for each case."""
        cases: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in load_file(self.file).items():
            case, name = key.split("/")
            cases[int(case)][name] = value
        return [Data(**cases[case]) for case in sorted(cases)]


def save_graphs(path: Path, graphs: list[Data], *, dense: bool) -> None:
    if dense:
        tensors = {name: torch.stack([g[name] for g in graphs]) for name in graphs[0].to_dict()}
    else:
        tensors = {
            f"{case}/{name}": value.clone(memory_format=torch.contiguous_format)
            for case, graph in enumerate(graphs)
            for name, value in graph.to_dict().items()
        }
    write_whole(path, save(tensors))
