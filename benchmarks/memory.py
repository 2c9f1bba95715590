"""The memory of a program that runs as several processes."""

import contextlib
from concurrent.futures import ThreadPoolExecutor, wait

import psutil


def peak_gib(run):
    """The most that the processes which `run` starts hold together, shared pages counted once.

    Looking takes time, and more of it with more processes, so do not time the same run.
    """
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        while wait([running], timeout=0.05).not_done:
            with contextlib.suppress(psutil.Error):
                family = psutil.Process().children(recursive=True)
                peak = max(peak, sum(process.memory_full_info().pss for process in family))
    running.result()
    return peak / 2**30
