"""Run trials side by side: in this process, in several, or on a Ray cluster."""

import multiprocessing
import os
import signal
import tempfile
import traceback
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch

from gnnmed.errors import InputError, StudyError
from gnnmed.extras import require
from gnnmed.terminal.stopping import scratch_folder, uninterrupted
from gnnmed_sim.trials import Trial, run_trial

Finished = tuple[str, dict[str, Any]]


def finish(
    trials: Sequence[Trial], *, jobs: int | None, ray: str | None
) -> Generator[Finished, None, None]:
    """Each trial's key and result, as it ends. Closing the generator ends the workers."""
    workers = min(jobs or os.cpu_count() or 1, len(trials))
    if ray and trials:
        yield from _on_ray(trials, ray)
    elif workers > 1:
        yield from _in_processes(trials, workers)
    else:
        yield from map(_keyed, trials)


def _in_processes(trials: Sequence[Trial], workers: int) -> Iterator[Finished]:
    """A pipe to each worker. Python's pools share a queue, and can hang once a worker is killed."""
    waiting = list(reversed(trials))
    with scratch_folder() as scratch, ExitStack() as running:
        idle = [_start(running, scratch) for _ in range(workers)]
        busy: list[Connection] = []
        while waiting or busy:
            try:
                while waiting and idle:
                    busy.append(idle.pop())
                    busy[-1].send(waiting.pop())
                ready = wait(busy)
                busy.remove(pipe := next(pipe for pipe in busy if pipe in ready))
                answer = pipe.recv()
            except (EOFError, OSError):
                rule = "A worker was killed, perhaps for lack of memory. Finished runs are kept."
                raise StudyError(f"{rule} Run this again with fewer --jobs.") from None
            if isinstance(answer, Exception):
                raise answer
            idle.append(pipe)
            yield answer


def _start(running: ExitStack, scratch: Path) -> Connection:
    """A worker that ends with `running`. It inherits a deafness to Ctrl-C, which is for us."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    worker = context.Process(target=_work, args=(theirs, scratch), daemon=True)
    resource_tracker.ensure_running()  # Starting it would lift the mask.
    with uninterrupted(), theirs:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            worker.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for step in (ours.close, worker.join, worker.kill):
            running.callback(step)
    return ours


def _work(pipe: Connection, scratch: Path) -> None:
    tempfile.tempdir = str(scratch)
    torch.set_num_threads(1)
    with suppress(EOFError, OSError):
        while trial := pipe.recv():
            try:
                answer: Finished | Exception = _keyed(trial)
            except Exception as error:
                error.add_note(traceback.format_exc())
                answer = error
            pipe.send(answer)


def _keyed(trial: Trial) -> Finished:
    return trial.key, run_trial(trial)


def _on_ray(trials: Sequence[Trial], address: str) -> Iterator[Finished]:
    """Join a cluster that is already running. Its nodes must see the study's files."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray = require("ray", "cluster")
    if address == "local":
        raise InputError("--ray joins a running cluster.", mend="On one machine, use --jobs.")
    try:
        ray.init(address=address, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}") from None
    try:
        pending = list(map(ray.remote(_keyed).remote, trials))
        while pending:
            (done,), pending = ray.wait(pending)
            try:
                yield ray.get(done)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
    finally:
        ray.shutdown()
