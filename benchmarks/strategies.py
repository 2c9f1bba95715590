"""Each strategy on ABIDE: AUC over 5 folds.

python benchmarks/strategies.py off                    no privacy, beside pooled training
python benchmarks/strategies.py private [--seeds N]    site noise, ε = 8
python benchmarks/strategies.py hostile [--seeds N]    ten random sites, two of which lie
"""

import argparse
import logging
import os
import statistics
import sys
from dataclasses import replace
from pathlib import Path

from gnnmed.partition import Partition
from gnnmed_sim.faults import NO_FAULTS, Faults
from gnnmed_sim.folds import all_predictions, run_folds
from gnnmed_sim.rehearsal import Rehearsal

EXAMPLE = Path(__file__).parents[1] / "examples/abide"
QUICK = ["evaluation.by_site=false", "explanation.group=false"]
AVERAGING = ["fedsgd", "fedavg", "fedprox", "scaffold", "fedadam", "fedyogi"]
OFF, PRIVATE = ["privacy.noise=off"], ["privacy.noise=site", "privacy.epsilon=8"]


def show(title, rehearsal, settings, seeds, *, faults=NO_FAULTS, pooled=False):
    study = rehearsal.study(settings)
    patients = rehearsal.built(study).patients
    if pooled:
        patients = [replace(patient, site="pooled") for patient in patients]
    runs = (
        run_folds(study, patients, 5, seed=seed, faults=faults)
        for seed in range(seeds if study.private else 1)
    )
    aucs = [study.target.metrics(all_predictions(folds))["auc"] for folds in runs]
    each = " ".join(f"{auc:.3f}" for auc in aucs)
    print(f"{title:<44}AUC {statistics.mean(aucs):.3f}  ({each})", flush=True)


def hostile(rehearsal, seeds):
    for name, privacy in (("site noise, ε = 8", PRIVATE), ("no privacy", OFF)):
        for kind in ("fedsgd", "median", "trimmed_mean"):
            for scale in (1, -5) if kind == "fedsgd" else (1, -5, -1):
                title = f"{name}, {kind}, {'clean' if scale == 1 else f'× {scale}'}"
                settings = [*privacy, f"strategy.kind={kind}"]
                show(title, rehearsal, settings, seeds, faults=Faults(hostile=2, scale=scale))


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=["off", "private", "hostile"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if "GNNMED_DATA" not in os.environ:
        sys.exit("Set GNNMED_DATA to a folder that holds abide/.")
    logging.disable(logging.WARNING)
    with Rehearsal(
        EXAMPLE / "study.toml",
        EXAMPLE / "cohort.toml",
        data=Path(os.environ["GNNMED_DATA"]) / "abide",
        settings=QUICK,
        partition=Partition(sites=10) if arguments.what == "hostile" else None,
    ) as rehearsal:
        if arguments.what == "hostile":
            hostile(rehearsal, arguments.seeds)
            return
        privacy = OFF if arguments.what == "off" else PRIVATE
        if arguments.what == "off":
            show("pooled", rehearsal, OFF, 1, pooled=True)
        for kind in AVERAGING:
            show(kind, rehearsal, [*privacy, f"strategy.kind={kind}"], arguments.seeds)


if __name__ == "__main__":
    main()
