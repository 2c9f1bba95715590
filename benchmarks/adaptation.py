"""What each adaptation method does at sites that never trained: every run leaves sites out.

python benchmarks/adaptation.py synthetic [--seeds N] [METHOD...]   a planted scanner effect
python benchmarks/adaptation.py abide [--seeds N] [METHOD...]
python benchmarks/adaptation.py pipelines [--seeds N] [METHOD...]   ABIDE, two pipelines
python benchmarks/adaptation.py examples [--seeds N] [EXAMPLE...]   the default against none

--at-once N leaves N sites out together, which takes an Nth of the time. --set KEY=VALUE
overrides a key of every study.
"""

import argparse
import statistics
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd

from gnnmed.study import load_study
from gnnmed_sim.folds import all_predictions, run_fold, site_studies
from gnnmed_sim.simulation import built_cohorts
from gnnmed_sim.synthetic import Synthesis, synthesise
from inputs import EXAMPLES, QUICK, data_set

METHODS = {
    "none": ["adaptation.profile=0", "adaptation.local=none"],
    "default": [],
    "mean": ["adaptation.features=mean"],
    "combat": ["adaptation.features=combat"],
    "covariates": ["adaptation.features=combat", 'adaptation.covariates=["diagnosis"]'],
    "labels": ["adaptation.labels=true"],
    **{
        kind: [f"adaptation.states={kind}", "adaptation.local=none"]
        for kind in ("mmd", "coral", "adversarial")
    },
    "gcn": ["model.kind=gcn", "adaptation.profile=0", "adaptation.local=none"],
    "gcn-nodes": ["model.kind=gcn", "adaptation.states=node_adversarial", "adaptation.local=none"],
}


def score(study, patients, seed, at_once):
    """The headline metric over all patients, each scored by a model that their site never saw."""
    studies = site_studies(study, patients)
    folds, count = [], len(studies) // at_once
    for at, each in enumerate(studies[:count]):
        out = [other.consortium.test_only[0] for other in studies[at::count]]
        consortium = each.consortium.model_copy(update={"test_only": out})
        folds.append(
            run_fold(each.model_copy(update={"consortium": consortium}), patients, seed=seed)
        )
    return study.target.metrics(all_predictions(folds))[study.target.headline]


def compare(title, folder, cohort, data, methods, options):
    def study(method):
        chosen = [*QUICK, *options.set, *METHODS[method]]
        return load_study(folder / "study.toml", data=data, settings=chosen)

    means = {}
    with built_cohorts(study("default"), [cohort], data=data) as built:
        for method in methods:
            chosen = study(method)
            seeds = range(options.seeds if chosen.private else 1)
            scores = [score(chosen, built.patients, seed, options.at_once) for seed in seeds]
            means[method], each = statistics.mean(scores), " ".join(f"{s:.3f}" for s in scores)
            line = f"{title:<24}{method:<13}{chosen.target.headline} {means[method]:.3f}  ({each})"
            print(line, flush=True)
    return means


def synthetic(methods, options, scratch):
    """Strengthen the scanners until they cost 0.10, then see how much each method wins back."""

    def run(effect, chosen):
        folder = scratch / str(effect)
        if not folder.exists():
            synthesise(Synthesis(patients=1200, site_effect=effect), folder)
        return compare(
            f"site effect {effect}", folder, folder / "cohort.toml", None, chosen, options
        )

    best = run(0.0, ["none"])["none"]
    for effect in (0.6, 1.2, 2.4):
        worst = run(effect, ["none"])["none"]
        if best - worst >= 0.1:
            break
    back = [f"{m} {(auc - worst) / (best - worst):.0%}" for m, auc in run(effect, methods).items()]
    print(f"The scanners cost {best - worst:.3f}. Won back: {', '.join(back)}")


def regress_global_signal(data, out):
    """ABIDE, with the mean of the regions regressed out of the series of every other site."""
    cohort = tomllib.loads((EXAMPLES / "abide/cohort.toml").read_text())
    table = pd.read_csv(data / cohort["table"]).query("FILE_ID != 'no_filename'")
    changed = sorted(set(table["SITE_ID"]))[::2]
    (out / "rois_cc200").mkdir()
    for name in (cohort["table"], "atlas"):
        (out / name).symlink_to(data / name)
    for site, scan in zip(table["SITE_ID"], table["FILE_ID"], strict=True):
        name = cohort["files"].format(FILE_ID=scan)
        if site not in changed:
            (out / name).symlink_to(data / name)
            continue
        series = np.loadtxt(data / name)
        series -= series.mean(0)
        signal = series.mean(1, keepdims=True)
        np.savetxt(out / name, series - signal * (signal.T @ series) / (signal.T @ signal), "%.3f")
    return out


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=["synthetic", "abide", "pipelines", "examples"])
    parser.add_argument("names", nargs="*", help=", ".join(METHODS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--at-once", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_intermixed_args()
    what, names = arguments.what, arguments.names
    with tempfile.TemporaryDirectory() as scratch:
        if what == "synthetic":
            synthetic(names or ["default", "combat"], arguments, Path(scratch))
        elif what == "examples":
            for name in names or ["heart", "tcga_brca", "eeg_schizophrenia", "ptbxl"]:
                folder, data = EXAMPLES / name, data_set(name.removesuffix("_age"))
                methods = ["none", "default"]
                compare(name, folder, folder / "cohort.toml", data, methods, arguments)
        else:
            folder, data = EXAMPLES / "abide", data_set("abide")
            if what == "pipelines":
                data = regress_global_signal(data, Path(scratch))
            methods = names or list(METHODS)
            compare(what, folder, folder / "cohort.toml", data, methods, arguments)


if __name__ == "__main__":
    main()
