"""The accuracy of the anatomy examples on held-out patients, each beside its model without edges.

    python benchmarks/anatomy.py [hippocampus retina cortex breast_ultrasound dmri]

It reads the data sets from GNNMED_DATA. Times are the processor seconds of one training run.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from gnnmed.predictions import predict
from gnnmed.study import load_study
from gnnmed_sim.folds import all_predictions, run_folds
from gnnmed_sim.simulation import baseline_study, built_cohorts
from inputs import EXAMPLES, data_set

OFF, PRIVATE = "privacy.noise=off", "privacy.epsilon=8"
SHOWN = ("dice", "surface_distance", "auc", "nrmse", "nrmse_interpolation")

RUNS = {
    "hippocampus": [("study", None, [], [[OFF], [PRIVATE]])],
    "retina": [("study", None, [], [[OFF]])],
    "cortex": [
        ("study", None, [], [[], ["model.kind=gcn", "model.hidden=32"], ["model.kind=gat"]]),
        ("study", None, ["graph.icosphere=5"], [["model.kind=spherical_unet"]]),
        ("thinning", None, [], [[]]),
    ],
    "breast_ultrasound": [("study", 5, [], [[OFF], [PRIVATE]])],
    "dmri": [("study", 5, [], [[]]), ("study", 5, ["graph.withhold=slices"], [[]])],
}
"""For each example: a study file, its folds, the settings of its graphs, and those of each run."""


@contextmanager
def data_of(name):
    source = data_set(name)
    maker = EXAMPLES / name / "make_subjects.py"
    with tempfile.TemporaryDirectory() as folder:
        if maker.exists():
            subprocess.run([sys.executable, maker, source, folder], check=True)
        yield Path(folder) if maker.exists() else source


def listing(task, predictions):
    metrics = task.metrics(predictions)
    return ", ".join(f"{name} {metrics[name]:.3f}" for name in SHOWN if name in metrics)


def refined(fold, patients):
    """The same model's results on the same patients, with `target.refine`."""
    network = fold.outcome.network
    network.task = network.task.model_copy(update={"refine": True})
    rows = predict(network, [p for p in patients if p.id in set(fold.predictions["patient"])])
    raised = (rows["dice"].to_numpy() > fold.predictions["dice"].to_numpy()).sum()
    return f"{listing(network.task, rows)}; Dice rose in {raised} of {len(rows)} cases"


def measure(study, patients, folds):
    for label, each in (("model", study), ("without edges", baseline_study(study))):
        start = time.process_time()
        runs = run_folds(each, patients, folds, seed=0)
        seconds, rows = (time.process_time() - start) / len(runs), all_predictions(runs)
        print(f"  {label}: {listing(study.target, rows)}; {len(rows)} cases, {seconds:.0f} s")
        if label == "model" and study.graph.kind in ("volume", "image"):
            print(f"  refined: {refined(runs[0], patients)}")
        if label == "model" and study.graph.kind == "diffusion":
            for site, own in rows.groupby("site"):
                print(f"    {site}: {listing(study.target, own)}")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    for name in sys.argv[1:] or RUNS:
        with data_of(name) as data:
            for stem, folds, graph, runs in RUNS[name]:
                file, cohort = EXAMPLES / name / f"{stem}.toml", EXAMPLES / name / "cohort.toml"
                with built_cohorts(load_study(file, settings=graph), [cohort], data=data) as built:
                    for settings in runs:
                        print(name, stem, *graph, *settings)
                        study = load_study(file, settings=[*graph, *settings])
                        measure(study, built.patients, folds)
