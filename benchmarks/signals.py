"""Accuracy of the examples on recordings and motion, in five folds by patient.

python benchmarks/signals.py [EXAMPLE...]

Real data come from GNNMED_DATA. `seizures` is synthetic, and is written afresh.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import torch

from gnnmed.estimates import added
from gnnmed_sim.folds import all_predictions, run_folds
from gnnmed_sim.rehearsal import Rehearsal
from gnnmed_sim.synthetic_eeg import Seizures, synthesise_seizures
from inputs import rehearse

NAMES = ["eeg_schizophrenia", "ptbxl", "eeg_arithmetic", "sleep", "skeleton", "seizures"]
BUDGETS = {
    "off": {"privacy.noise": "off"},
    "ε = 8": {"privacy.epsilon": 8},
    "ε = 3": {"privacy.epsilon": 3},
}
EVENTS = ["event_sensitivity", "false_alarms_per_hour"]


def rehearsal(name, scratch):
    if name != "seizures":
        return rehearse(name)
    synthesise_seizures(Seizures(), folder := scratch / name)
    return Rehearsal(folder / "study.toml", folder / "cohort.toml")


def figures(study, patients, seed):
    folds = run_folds(study, patients, 5, seed=seed)
    exact = study.target.metrics(all_predictions(folds))
    found = {name: exact[name] for name in ["auc", *EVENTS] if name in exact}
    tally = added([fold.outcome.released["tallies"]["evaluation"]["all"] for fold in folds])
    released = study.target.read(torch.tensor(tally["values"], dtype=torch.float64))
    found |= {f"released {name}": released[name] for name in EVENTS if name in released}
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="EXAMPLE")
    parser.add_argument("--seeds", type=int, default=3, help="For each private run.")
    options = parser.parse_args()
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch, rehearsal(name, Path(scratch)) as example:
            for budget, settings in BUDGETS.items():
                study = example.study(settings)
                patients = example.built(study).patients
                seeds = range(options.seeds if study.private else 1)
                runs = [figures(study, patients, seed) for seed in seeds]
                each = {key: [run[key] for run in runs] for key in sorted(runs[0])}
                cells = [
                    f"{key} {statistics.mean(v):.3f}"
                    + f" ({min(v):.3f}–{max(v):.3f})" * (len(v) > 1)
                    for key, v in each.items()
                ]
                print(f"{name:<18} {budget:<6} {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
