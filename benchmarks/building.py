"""How building scales: ten times the patients, more threads, and the cache.

python benchmarks/building.py [--patients 200]

Each row is a fresh process that builds synthetic connectomes of 200 regions from .npy series.
"""

import argparse
import csv
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

STUDY = """\
name = "scaling"
target = { column = "group", classes = ["a", "b"] }
graph = { kind = "connectome", regions = 200 }
privacy = { epsilon = 3 }
"""


def write_cohort(folder, patients):
    (folder / "study.toml").write_text(STUDY)
    random = np.random.default_rng(0)
    for number in range(patients):
        np.save(folder / f"{number}.npy", random.standard_normal((150, 200), np.float32))


def build(folder, patients, threads, cache):
    import torch

    from gnnmed.cache import Cache
    from gnnmed.study import load_study
    from gnnmed_sim.simulation import built_cohorts

    with (folder / "patients.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([("id", "group"), *((n, "a") for n in range(patients))])
    cohort = folder / "cohort.toml"
    cohort.write_text('table = "patients.csv"\npatient = "id"\nfiles = "{id}.npy"')
    torch.set_num_threads(threads)
    study = load_study(folder / "study.toml")
    start, busy = time.perf_counter(), time.process_time()
    with built_cohorts(study, [cohort], cache=Cache(folder / "cache") if cache else None) as built:
        seconds, busy = time.perf_counter() - start, time.process_time() - busy
        graphs = sum(patient.nbytes for patient in built.patients) / 2**20
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    counts = f"{patients:>8} {threads:>7} {built.cached:>7}"
    print(f"{counts} {seconds:>9.2f} {busy:>11.2f} {peak:>10.0f} {graphs:>12.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=200)
    parser.add_argument("--row", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.row:
        return build(Path(options.row[0]), *map(int, options.row[1:]))
    few, many, cores = options.patients, 10 * options.patients, len(os.sched_getaffinity(0))
    print("patients threads  cached   seconds CPU seconds peak (MiB) graphs (MiB)", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        write_cohort(Path(folder), many)
        for row in (few, 1, 0), (many, 1, 0), (many, cores, 0), (few, 1, 1), (few, 1, 1):
            subprocess.run([sys.executable, __file__, "--row", folder, *map(str, row)], check=True)
    return None


if __name__ == "__main__":
    main()
