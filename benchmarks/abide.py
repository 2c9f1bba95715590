"""Accuracy on ABIDE with default settings, and the cost of the documented command.

python benchmarks/abide.py accuracy [--seeds N] [CASE...]
python benchmarks/abide.py cost
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from inputs import data_set, files_of, rehearse
from memory import peak_gib

CASES = {
    "epsilon=1": ({"privacy.epsilon": 1}, {}),
    "epsilon=3": ({}, {}),
    "epsilon=8": ({"privacy.epsilon": 8}, {}),
    "off": ({"privacy.noise": "off"}, {}),
    "site-noise": ({"privacy.noise": "site"}, {}),
    "linear": ({"model.kind": "linear"}, {}),
    "absent": ({}, {"absent": 0.1}),
}
"""Settings of the study, and faults."""


def accuracy(cases, seeds):
    from gnnmed_sim.api import Faults
    from gnnmed_sim.folds import all_predictions, run_folds

    with rehearse("abide") as rehearsal:
        for case in cases:
            settings, faults = CASES[case]
            study = rehearsal.study(settings)
            patients = rehearsal.built(study).patients
            # With privacy off, the default model has nothing random in it.
            runs = [
                all_predictions(run_folds(study, patients, 5, seed=seed, faults=Faults(**faults)))
                for seed in range(seeds if study.private else 1)
            ]
            aucs = [study.target.metrics(run)["auc"] for run in runs]
            each = " ".join(f"{auc:.3f}" for auc in aucs)
            print(f"{case:<12} AUC {statistics.mean(aucs):.3f}  ({each})", flush=True)


def cost():
    data = data_set("abide")
    with tempfile.TemporaryDirectory() as out:
        command = [Path(sys.executable).with_name("gnnmed"), "sim", "run", *files_of("abide")]
        command += ["--data", data, "--folds", "5", "--out", out]
        run = partial(subprocess.run, command, check=True)
        peak, start = peak_gib(run), time.perf_counter()
        run()
        print(f"{time.perf_counter() - start:.1f} s, {peak:.2f} GiB at most")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "cost"])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_intermixed_args()
    if arguments.what == "cost":
        cost()
    else:
        accuracy(arguments.cases, arguments.seeds)
