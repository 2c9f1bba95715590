"""How far the evidence can be trusted, at ε = 3 with default settings.

python benchmarks/evidence.py sets         # ABIDE: coverage, set size, calibration, referral
python benchmarks/evidence.py interval     # ABIDE: the released interval for one fold's AUC
python benchmarks/evidence.py biomarkers   # synthetic: planted regions, then shuffled labels
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from gnnmed.estimates import from_tally
from gnnmed.queries.evaluation import Evaluation
from gnnmed.report.readings import biomarkers as read_biomarkers
from gnnmed_server.federation import Federation
from gnnmed_sim.consortium import Consortium
from gnnmed_sim.folds import all_predictions, run_fold, run_folds
from gnnmed_sim.rehearsal import Rehearsal
from gnnmed_sim.synthetic import Synthesis, synthesise
from inputs import rehearse


def sets(seeds, settings):
    with rehearse("abide", settings=settings) as rehearsal:
        study, rows = rehearsal.study(), []
        task, patients = study.target, rehearsal.built(study).patients
        for seed in range(seeds):
            cases = all_predictions(run_folds(study, patients, 5, seed=seed))
            metrics, ranked = task.metrics(cases), cases.sort_values("uncertainty")
            row = {name: metrics[name] for name in ("coverage", "set_size", "calibration_error")}
            for share in (0, 20, 40, 60, 80):
                kept = ranked[: len(ranked) * (100 - share) // 100]
                row[f"accuracy, {share} % referred"] = task.metrics(kept)["accuracy"]
            row["referred by the rule"] = cases["refer"].mean()
            row["accuracy of the rest"] = task.metrics(cases[~cases["refer"]])["accuracy"]
            row["unfamiliar"] = cases["unfamiliar"].astype(float).mean()
            rows.append(row)
    table = pd.DataFrame(rows).T
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())


def interval(seeds, settings, draws=100):
    """One model; each draw is a whole evaluation round through every site's door."""
    with rehearse("abide", settings=settings) as rehearsal:
        study = rehearsal.study()
        patients = rehearsal.built(study).patients
        fold = run_fold(study, patients, seed=0)
        exact = study.target.metrics(fold.predictions)["auc"]
        tested = study.in_part("test", patients)
        sites, intervals = sorted({p.site for p in patients}), []
        for seed in range(1, draws + 1):
            with Consortium(study, tested, sites=sites, seed=seed) as consortium:
                query = Evaluation(study, fold.outcome.network)
                total = Federation(consortium.grid, consortium.agreement).ask(query)
            estimate = from_tally(study.target, query.read(total)["all"])["auc"]
            intervals.append(estimate["interval"] or [np.nan, np.nan])
    low, high = np.array(intervals).T
    print(f"{len(tested)} test patients, exact AUC {exact:.3f}")
    print(f"held in {((low <= exact) & (exact <= high)).sum()} of {draws} draws")
    print(f"width: mean {np.mean(high - low):.3f}, most {np.max(high - low):.3f}")


def biomarkers(seeds, settings):
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            synthesise(Synthesis(patients=2000, seed=seed), folder)
            planted = set(
                json.loads((folder / "truth.json").read_text())["planted_regions"]["case"]
            )
            found = _found(folder, seed, settings)
            table = pd.read_csv(folder / "patients.csv")
            table["diagnosis"] = np.random.default_rng(seed).permutation(table["diagnosis"])
            table.to_csv(folder / "patients.csv", index=False)
            print(
                f"cohort {seed}: found {len(found & planted)} of {len(planted)} planted and "
                f"{len(found - planted)} others; shuffled, {len(_found(folder, seed, settings))}",
                flush=True,
            )


def _found(folder, seed, settings):
    with Rehearsal(folder / "study.toml", folder / "cohort.toml", settings=settings) as rehearsal:
        study = rehearsal.study()
        fold = run_fold(study, rehearsal.built(study).patients, seed=seed)
    return {row["index"] for row in read_biomarkers(study, [fold.outcome.released])["regions"]}


if __name__ == "__main__":
    measurements = {each.__name__: each for each in (sets, interval, biomarkers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=measurements)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    measurements[arguments.what](arguments.seeds, arguments.set)
