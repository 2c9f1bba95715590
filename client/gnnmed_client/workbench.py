"""Runs a computation over a site's patients, so that one patient's failure touches no other."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import ClassVar, TypeVar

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

_MOST_BUILT, _MOST_PREPARED = 1 << 28, 1 << 30
"""Bytes of graphs that a process holds between rounds. The rest is read again each time."""


class _Shelf:
    """Chunks kept in memory. Shelves with one limit share it, however many sites are simulated."""

    _used: ClassVar[Counter[int]] = Counter()

    def __init__(self, limit: int) -> None:
        self.chunks: dict[Group, Chunk] = {}
        self._limit, self._held = limit, 0

    def offer(self, group: Group, chunk: Chunk) -> Chunk:
        if self._used[self._limit] + (size := chunk.nbytes) <= self._limit:
            self.chunks[group] = chunk
            self._held += size
            self._used[self._limit] += size
        return chunk

    def __del__(self) -> None:
        self._used[self._limit] -= self._held


class Workbench:
    def __init__(
        self, patients: Sequence[Patient], part_of: Callable[[str], Part], network: Network
    ) -> None:
        self._network = network
        self._parts: dict[Part, list[Patient]] = {part: [] for part in PARTS}
        for patient in patients:
            self._parts[part_of(patient.id)].append(patient)
        self._built, self._prepared = _Shelf(_MOST_BUILT), _Shelf(_MOST_PREPARED)
        self._prepared_for: list[Tensor] = []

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
        shelf = self._prepared if prepared else self._built
        if group in shelf.chunks:
            return shelf.chunks[group]
        if not prepared:
            return shelf.offer(group, load_chunk(group, dense=self._network.layout.dense))
        built = self._chunk(group, prepared=False)
        return shelf.offer(group, Chunk(group, self._network.prepare(built.graphs), built.owner))

    def _forget_if_stale(self) -> None:
        """Prepared graphs depend on the network's buffers and on nothing else."""
        buffers = list(self._network.buffers())
        if len(buffers) != len(self._prepared_for) or not all(
            map(torch.equal, buffers, self._prepared_for)
        ):
            self._prepared = _Shelf(_MOST_PREPARED)
            self._prepared_for = [buffer.clone() for buffer in buffers]
            meet(self._network, [patient for part in self._parts.values() for patient in part])
