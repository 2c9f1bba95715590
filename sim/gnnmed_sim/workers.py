"""Run trials side by side: in this process, in several, or on a Ray cluster."""

import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from gnnmed.errors import InputError
from gnnmed.extras import require
from gnnmed_sim.trials import Trial, run_trial

Finished = tuple[str, dict[str, Any]]


def finish(trials: Sequence[Trial], *, jobs: int | None, ray: str | None) -> Iterator[Finished]:
    """Each trial's key and result, as it ends."""
    workers = min(jobs or os.cpu_count() or 1, len(trials))
    if ray and trials:
        yield from _on_ray(trials, ray)
    elif workers > 1:
        # Leaving the block ends the workers at once, so Ctrl-C leaves none behind.
        with multiprocessing.get_context("spawn").Pool(workers, _become_worker) as pool:
            yield from pool.imap_unordered(_keyed, trials)
    else:
        yield from map(_keyed, trials)


def _become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)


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
