"""Runs a computation over a site's patients, so that one patient's failure touches no other."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from gnnmed.chunks import Chunk, groups, load_chunk
from gnnmed.neighbours import meet
from gnnmed.network import Network
from gnnmed.patients import Patient
from gnnmed.splits import PARTS, Part

T = TypeVar("T")
Group = tuple[Patient, ...]

log = logging.getLogger("gnnmed.site")

_MOST_KEPT = 1 << 30
"""Bytes of prepared graphs to hold between rounds. The rest is read again each time."""


class Workbench:
    def __init__(
        self, patients: Sequence[Patient], part_of: Callable[[str], Part], network: Network
    ) -> None:
        self._network = network
        self._parts: dict[Part, list[Patient]] = {part: [] for part in PARTS}
        for patient in patients:
            self._parts[part_of(patient.id)].append(patient)
        self._kept: dict[Group, Chunk] = {}
        self._kept_bytes = 0
        self._kept_for: list[Tensor] = []

    def run(
        self,
        work: Callable[[Chunk], T],
        parts: Collection[Part],
        *,
        prepared: bool,
        sample: Callable[[int], Tensor] | None = None,
    ) -> Iterator[T]:
        """`work` on each chunk of `parts`. `sample` says which of so many patients to take."""
        self._forget_if_stale()
        for part in parts:
            for group in groups(self._parts[part], batched=self._network.batched):
                chosen = sample(len(group)) if sample else torch.ones(len(group), dtype=torch.bool)
                yield from self._attempt(work, group, chosen, prepared)

    def _attempt(
        self, work: Callable[[Chunk], T], group: Group, chosen: Tensor, prepared: bool
    ) -> list[T]:
        if not chosen.any():
            return []
        try:
            with torch.no_grad():
                return [work(self._chunk(group, prepared).select(chosen))]
        except Exception as error:
            if len(group) == 1:
                log.warning("Patient %s contributes nothing: %r", group[0].id, error)
                return []
        return [
            result
            for at, patient in enumerate(group)
            for result in self._attempt(work, (patient,), chosen[at : at + 1], prepared)
        ]

    def _chunk(self, group: Group, prepared: bool) -> Chunk:
        if prepared and group in self._kept:
            return self._kept[group]
        chunk = load_chunk(group, dense=self._network.layout.dense)
        if prepared:
            chunk = Chunk(group, self._network.prepare(chunk.graphs), chunk.owner)
            if self._kept_bytes + chunk.nbytes <= _MOST_KEPT:
                self._kept[group] = chunk
                self._kept_bytes += chunk.nbytes
        return chunk

    def _forget_if_stale(self) -> None:
        """Prepared graphs depend on the network's buffers and on nothing else."""
        buffers = list(self._network.buffers())
        if len(buffers) != len(self._kept_for) or not all(
            map(torch.equal, buffers, self._kept_for)
        ):
            self._kept, self._kept_bytes = {}, 0
            self._kept_for = [buffer.clone() for buffer in buffers]
            meet(self._network, [patient for part in self._parts.values() for patient in part])
