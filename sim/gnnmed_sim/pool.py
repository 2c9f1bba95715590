"""Tasks that run side by side, in processes that end with their caller."""

import multiprocessing
import pickle
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Literal, TypeVar

import psutil
import torch

from gnnmed.errors import StudyError
from gnnmed.terminal.progress import progress
from gnnmed.terminal.stopping import scratch_folder, uninterrupted

T = TypeVar("T")
Start = Literal["spawn", "fork"]

_WORKING_BYTES = 1 << 30
"""Allowed for a task's own arithmetic, beside the graphs that it holds."""


class WorkerKilled(StudyError):
    def __init__(self) -> None:
        rule = "A worker was killed, perhaps for lack of memory. Finished runs are kept."
        super().__init__(f"{rule} Run this again with fewer --jobs.")


def run_all(tasks: Sequence[Callable[[], T]], description: str, *, holds: int) -> list[T]:
    """The results of tasks that each keep up to `holds` bytes.

    A round is mostly Python, which torch's threads cannot share. So each of those threads becomes a
    process, where forking is safe and memory allows. What a killed one leaves is done here.
    """
    room = psutil.virtual_memory().available // (holds + _WORKING_BYTES)
    workers = min(torch.get_num_threads(), len(tasks), room)
    results: dict[int, T] = {}
    if workers > 1 and sys.platform == "linux" and not torch.cuda.is_available():
        with suppress(WorkerKilled), pool(tasks, workers, "fork") as finished:
            results.update(progress(finished, description, len(tasks)))
    if left := [at for at in range(len(tasks)) if at not in results]:
        results |= {at: tasks[at]() for at in progress(left, description)}
    return [results[at] for at in range(len(tasks))]


@contextmanager
def pool(
    tasks: Sequence[Callable[[], T]], workers: int, start: Start
) -> Iterator[Iterator[tuple[int, T]]]:
    """Each task's position and result, as it ends.

    A worker has a pipe of its own. Python's pools share a queue, and can hang once one is killed.
    """
    with scratch_folder() as scratch, ExitStack() as running:
        pipes: list[Connection] = []
        for _ in range(workers):
            _start(running, pipes, start, (tasks, scratch))
        yield _results(len(tasks), pipes)


def _results(count: int, idle: list[Connection]) -> Iterator[tuple[int, Any]]:
    waiting = list(reversed(range(count)))
    busy: dict[Connection, int] = {}
    while waiting or busy:
        try:
            while waiting and idle:
                busy[pipe := idle.pop()] = waiting.pop()
                pipe.send(busy[pipe])
            ready = wait(busy)
            pipe = next(pipe for pipe in busy if pipe in ready)
            answer = pipe.recv()
        except (EOFError, OSError):
            raise WorkerKilled from None
        if isinstance(answer, Exception):
            raise answer
        idle.append(pipe)
        yield busy.pop(pipe), answer


def _start(
    running: ExitStack, pipes: list[Connection], start: Start, work: tuple[Any, ...]
) -> None:
    """A worker that ends with `running`. It inherits a deafness to Ctrl-C, which is for us."""
    context: Any = multiprocessing.get_context(start)
    ours, theirs = context.Pipe()
    pipes.append(ours)
    inherited = pipes if start == "fork" else []
    worker = context.Process(target=_work, args=(theirs, inherited, *work), daemon=True)
    if start == "spawn":
        resource_tracker.ensure_running()  # Starting it would lift the mask.
    with uninterrupted(), theirs:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            worker.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for step in (ours.close, worker.join, worker.kill):
            running.callback(step)


def _work(
    pipe: Connection, inherited: list[Connection], tasks: Sequence[Callable[[], Any]], scratch: Path
) -> None:
    for other in inherited:  # Or no worker would notice if the caller were killed.
        other.close()
    tempfile.tempdir = str(scratch)
    torch.set_num_threads(1)  # More would also hang after a fork.
    with suppress(EOFError, OSError):
        while True:
            task = tasks[pipe.recv()]
            try:
                answer = task()
            except Exception as error:
                error.add_note(traceback.format_exc())
                answer = error
            pipe.send_bytes(pickle.dumps(answer))  # `send` would put tensors in shared memory.
