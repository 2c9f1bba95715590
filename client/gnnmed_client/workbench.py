"""Runs a computation over a site's patients, so that one patient's failure touches no other."""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from typing import ClassVar, TypeVar

import torch
from torch import Tensor
from torch.cuda import is_available as has_gpu

from gnnmed.chunks import Chunk, groups, load_chunk
from gnnmed.neighbours import meet
from gnnmed.network import Network
from gnnmed.patients import Patient
from gnnmed.splits import PARTS, Part

T = TypeVar("T")
Group = tuple[Patient, ...]

log = logging.getLogger("gnnmed.site")

_CPU = torch.device("cpu")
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
        self,
        patients: Sequence[Patient],
        part_of: Callable[[str], Part],
        network: Network,
        *,
        batches: bool = True,
    ) -> None:
        """Without `batches`, not even the rounding of a patient's vector depends on the others."""
        self._network, self._batched = network, batches and network.batched
        use_gpu = network.study.device == "auto" and has_gpu()
        self.device = torch.device("cuda") if use_gpu else _CPU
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
        try:
            for part in parts:
                for group in groups(self._parts[part], batched=self._batched):
                    count = len(group)
                    chosen = sample(count) if sample else torch.ones(count, dtype=torch.bool)
                    yield from self._attempt(work, group, chosen, prepared)
        finally:
            self._place(_CPU)

    def _attempt(
        self, work: Callable[[Chunk], T], group: Group, chosen: Tensor, prepared: bool
    ) -> list[T]:
        if not chosen.any():
            return []
        try:
            self._place(self.device)
            with torch.no_grad(), nullcontext() if self.device == _CPU else self.device:
                return [work(self._chunk(group, prepared).select(chosen.to(self.device)))]
        except Exception as error:
            if self.device != _CPU:  # The fault may be the GPU's, and must not cost a patient.
                log.warning("The study goes on without the GPU: %r", error)
                self.device, self._prepared = _CPU, _Shelf(_MOST_PREPARED)
                return self._attempt(work, group, chosen, prepared)
            if len(group) == 1:
                log.warning("Patient %s contributes nothing: %r", group[0].id, error)
                return []
        return [
            result
            for at, patient in enumerate(group)
            for result in self._attempt(work, (patient,), chosen[at : at + 1], prepared)
        ]

    def _chunk(self, group: Group, prepared: bool) -> Chunk:
        if prepared and group in self._prepared.chunks:
            return self._prepared.chunks[group]
        if (built := self._built.chunks.get(group)) is None:
            with nullcontext() if self.device == _CPU else _CPU:
                built = self._built.offer(
                    group, load_chunk(group, dense=self._network.layout.dense)
                )
        if self.device != _CPU:
            built = Chunk(
                group, copy.copy(built.graphs).to(self.device), built.owner.to(self.device)
            )
        if not prepared:
            return built
        return self._prepared.offer(
            group, Chunk(group, self._network.prepare(built.graphs), built.owner)
        )

    def _place(self, device: torch.device) -> None:
        """The network is on the GPU only while it runs over patients, and noise never is."""
        if self._network.centre.device.type != device.type:
            self._network.to(device)

    def _forget_if_stale(self) -> None:
        """Prepared graphs depend on the network's buffers and on nothing else."""
        buffers = list(self._network.buffers())
        if len(buffers) != len(self._prepared_for) or not all(
            map(torch.equal, buffers, self._prepared_for)
        ):
            self._prepared = _Shelf(_MOST_PREPARED)
            self._prepared_for = [buffer.clone() for buffer in buffers]
            meet(self._network, [patient for part in self._parts.values() for patient in part])
