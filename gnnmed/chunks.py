"""Batches of whole patients, and the one place where their cases become one row a patient."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gnnmed.patients import Patient
from gnnmed.pyg import Batch, Data

_MOST_PATIENTS = 128
_MOST_BYTES = 12 << 20


@dataclass(frozen=True)
class Chunk:
    """Dense graphs are stacked along a first axis, which has length one where all share a value.

    Sparse graphs are a PyG `Batch`, of one patient.
    """

    patients: Sequence[Patient]
    graphs: Data
    owner: Tensor
    """For each case, its patient's position in `patients`."""

    @property
    def cases(self) -> int:
        return len(self.owner)

    @property
    def nbytes(self) -> int:
        return sum(
            getattr(item, "nbytes", 0)
            for _, value in self.graphs
            for item in (value if isinstance(value, list) else [value])
        )

    def sum(self, values: Tensor) -> Tensor:
        """[cases, …] → [patients, …]"""
        if self.cases == len(self.patients):
            return values
        rows = values.new_zeros(len(self.patients), *values.shape[1:])
        return rows.index_add(0, self.owner, values)

    def mean(self, values: Tensor) -> Tensor:
        """[cases, …] → [patients, …]"""
        if self.cases == len(self.patients):
            return values
        return self.sum(values) / self.owner.bincount().view(-1, *[1] * (values.ndim - 1))

    def select(self, chosen: Tensor) -> "Chunk":
        """The patients for whom `chosen` is true, of whom there is at least one."""
        if chosen.all():
            return self
        cases = chosen[self.owner]
        return Chunk(
            [patient for patient, kept in zip(self.patients, chosen, strict=True) if kept],
            Data(**{k: v[cases] if len(v) == self.cases else v for k, v in self.graphs}),
            (chosen.cumsum(0) - 1)[self.owner[cases]],
        )


def load_chunk(patients: Sequence[Patient], *, dense: bool) -> Chunk:
    if not dense:
        (patient,) = patients
        graphs = patient.graphs()
        return Chunk(patients, Batch.from_data_list(graphs), torch.zeros(len(graphs)).long())
    each = [patient.stacked() for patient in patients]
    joined = {name: torch.cat([tensors[name] for tensors in each]) for name in each[0]}
    counts = torch.tensor([len(tensors["labelled"]) for tensors in each])
    return Chunk(patients, Data(**joined), torch.repeat_interleave(counts))


def groups(patients: Sequence[Patient], *, batched: bool) -> Iterator[tuple[Patient, ...]]:
    """Runs of patients that are small enough to compute together."""
    group: list[Patient] = []
    size = 0
    for patient in patients:
        group.append(patient)
        size += patient.nbytes
        if not batched or size >= _MOST_BYTES or len(group) == _MOST_PATIENTS:
            yield tuple(group)
            group, size = [], 0
    if group:
        yield tuple(group)
