"""Each strategy on ABIDE: AUC over 5 folds.

python benchmarks/strategies.py averaging [KIND...]   ABIDE's own sites
python benchmarks/strategies.py hostile [KIND...]     ten random sites, two of which lie

Both use site noise and ε = 8, over --seeds N, unless --off is given.
"""

import argparse
import logging
import statistics
from dataclasses import replace

from gnnmed.records.partition import Partition
from gnnmed_sim.faults import NO_FAULTS, Faults
from gnnmed_sim.folds import all_predictions, run_folds
from inputs import QUICK, rehearse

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
    print(f"{title:<32}AUC {statistics.mean(aucs):.3f}  ({each})", flush=True)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=["averaging", "hostile"])
    parser.add_argument("kinds", nargs="*")
    parser.add_argument("--off", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_intermixed_args()
    logging.disable(logging.WARNING)
    hostile, seeds = arguments.what == "hostile", arguments.seeds
    with rehearse(
        "abide",
        settings=[*QUICK, *(OFF if arguments.off else PRIVATE)],
        partition=Partition(sites=10) if hostile else None,
    ) as rehearsal:
        if arguments.off and not hostile:
            show("pooled", rehearsal, [], 1, pooled=True)
        for kind in arguments.kinds or (["median", "trimmed_mean"] if hostile else AVERAGING):
            settings = [f"strategy.kind={kind}"]
            show(kind, rehearsal, settings, seeds)
            for scale in (-5, -1) if hostile else ():
                faults = Faults(hostile=2, scale=scale)
                show(f"{kind}, two sites × {scale}", rehearsal, settings, seeds, faults=faults)


if __name__ == "__main__":
    main()
