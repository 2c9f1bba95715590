"""Runs a computation over a site's patients, so that one patient's failure touches no other."""

import copy
import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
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

_CPU, _GPU = torch.device("cpu"), torch.device("cuda")
_MOST_BUILT, _MOST_PREPARED = 1 << 28, 1 << 30
"""Bytes of graphs that a process holds between rounds. The rest is read again each time."""


@contextmanager
def _repeatable() -> Iterator[None]:
    """A GPU may add in any order, and a model can magnify the rounding that follows from it."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


class _Shelf:
    """Chunks kept in memory. Shelves with one limit share it, however many sites are simulated."""

    _used: ClassVar[Counter[int]] = Counter()

    def __init__(self, limit: int) -> None:
        self._chunks: dict[tuple[Patient, int], Chunk] = {}
        """By a group's first patient and its length, which are quicker to hash than all of it."""
        self._limit, self._held = limit, 0

    def get(self, group: Group) -> Chunk | None:
        return self._chunks.get((group[0], len(group)))

    def offer(self, group: Group, chunk: Chunk) -> None:
        if self._used[self._limit] + (size := chunk.nbytes) <= self._limit:
            self._chunks[group[0], len(group)] = chunk
            self._held += size
            self._used[self._limit] += size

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
        self._gpu, self._warned = network.study.device == "auto" and has_gpu(), False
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
        seed: Callable[[], int] | None = None,
    ) -> Iterator[T]:
        """`work` on each chunk of `parts`. `sample` says which of so many patients to take.

        Each chunk's dropout has a `seed` of its own. Torch keeps only 32 bits of one, so draws
        that went to the patients in turn could be guessed, and would show who was absent.
        """
        self._forget_if_stale()
        try:
            for part in parts:
                for group in groups(self._parts[part], batched=self._batched):
                    count = len(group)
                    chosen = sample(count) if sample else torch.ones(count, dtype=torch.bool)
                    if seed:
                        torch.default_generator.manual_seed(seed())
                    if seed and self._gpu:
                        torch.cuda.manual_seed(seed())
                    yield from self._attempt(work, group, chosen, prepared)
        finally:
            self._place(_CPU)

    def _attempt(
        self, work: Callable[[Chunk], T], group: Group, chosen: Tensor, prepared: bool
    ) -> list[T]:
        if not chosen.any():
            return []
        if self._gpu:
            try:
                self._place(_GPU)
                with torch.no_grad(), _GPU, _repeatable():
                    return [work(self._chunk(group, prepared, _GPU).select(chosen.to(_GPU)))]
            except Exception as error:  # It may be the GPU's fault, and must not cost a patient.
                if not self._warned:
                    log.warning("Work that fails on the GPU is done without it: %r", error)
                self._warned = True
                self._place(_CPU)
        try:
            with torch.no_grad():
                return [work(self._chunk(group, prepared, _CPU).select(chosen))]
        except Exception as error:
            if len(group) == 1:
                log.warning("Patient %s contributes nothing: %r", group[0].id, error)
                return []
        return [
            result
            for at, patient in enumerate(group)
            for result in self._attempt(work, (patient,), chosen[at : at + 1], prepared)
        ]

    def _chunk(self, group: Group, prepared: bool, device: torch.device) -> Chunk:
        kept = self._prepared.get(group)
        if prepared and kept and kept.owner.device.type == device.type:
            return kept
        if (built := self._built.get(group)) is None:
            with nullcontext() if device == _CPU else _CPU:
                built = load_chunk(group, dense=self._network.layout.dense)
            self._built.offer(group, built)
        if device != _CPU:
            built = Chunk(group, copy.copy(built.graphs).to(device), built.owner.to(device))
        if not prepared:
            return built
        chunk = Chunk(group, self._network.prepare(built.graphs), built.owner)
        if not kept:
            self._prepared.offer(group, chunk)
        return chunk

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
