"""Run trials side by side: in this process, in several, or on a Ray cluster."""

import os
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import Any

from gnnmed.errors import InputError
from gnnmed.extras import require
from gnnmed_sim.pool import pool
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
        with pool([partial(_keyed, trial) for trial in trials], workers, "spawn") as finished:
            yield from (result for _, result in finished)
    else:
        yield from map(_keyed, trials)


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
