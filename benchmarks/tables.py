"""Five folds by patient on the examples of tables and targets, and the cost of reading a table.

python benchmarks/tables.py accuracy [--seeds N] [--epsilon E]... [EXAMPLE...]
python benchmarks/tables.py reading
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from gnnmed.cohort import load_cohort
from gnnmed.study import load_study
from gnnmed_sim.folds import all_predictions, run_folds
from gnnmed_sim.simulation import built_cohorts, without_extras
from inputs import EXAMPLES, data_set

CASES = {
    "heart": ("heart", ["population_gcn"], ["auc", "accuracy", "coverage"]),
    "tcga_brca": ("tcga_brca", ["smooth"], ["c_index", "observed_to_expected", "coverage"]),
    "abide_age": ("abide", ["smooth"], ["mae", "r2", "coverage", "interval_width"]),
}


def accuracy(example, epsilons, seeds):
    folder, kinds, metrics = CASES[example]
    data, path = data_set(folder), EXAMPLES / example / "study.toml"
    cohorts = [path.with_name("cohort.toml")]
    with built_cohorts(load_study(path, data=data), cohorts, data=data) as built:
        for kind in kinds:
            for epsilon in epsilons:
                privacy = "privacy.noise=off" if epsilon == "off" else f"privacy.epsilon={epsilon}"
                study = load_study(path, data=data, settings=[privacy, f"model.kind={kind}"])
                study = without_extras(study)
                runs = [
                    study.target.metrics(
                        all_predictions(run_folds(study, built.patients, 5, seed=s))
                    )
                    for s in range(seeds if study.private else 1)
                ]
                means = (f"{m} {statistics.mean(run[m] for run in runs):.3f}" for m in metrics)
                each = " ".join(f"{run[metrics[0]]:.3f}" for run in runs)
                print(f"{example} {kind} ε={epsilon}  {'  '.join(means)}  ({each})", flush=True)


def reading():
    study = load_study(EXAMPLES / "heart/study.toml")
    for rows in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            lines = (
                f"{30 + n % 50},1,4,120,{n % 400 + 99},0,2,129,1,2.6,2,2,7,1" for n in range(rows)
            )
            Path(folder, "processed.a.data").write_text("\n".join(lines))
            start = time.process_time()
            load_cohort(EXAMPLES / "heart/cohort.toml", study, data=Path(folder)).records(study)
            print(f"{rows:,} rows: {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "reading"])
    parser.add_argument("examples", nargs="*", default=list(CASES))
    parser.add_argument("--epsilon", action="append")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_intermixed_args()
    if arguments.what == "reading":
        reading()
    else:
        for example in arguments.examples:
            accuracy(example, arguments.epsilon or ["1", "3", "8", "off"], arguments.seeds)
