"""Each family of models on real data, with privacy off and at ε = 8, beside the linear baseline.

    python benchmarks/models.py [TRIAL...] [--models KIND...] [--budgets off 8] [--out FILE]

Settings are the defaults, and figures are exact, over the test patients of five folds from one
seed. Each result is kept in FILE as soon as it is known, and is not computed again: stop the
command when you like, and delete the file to start afresh. Real data come from GNNMED_DATA.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from scipy.cluster.hierarchy import cut_tree, ward

from gnnmed.readers.arrays import read_matrix
from gnnmed.storage.files import write_whole
from gnnmed.study import load_study
from gnnmed_sim.folds import all_predictions, run_fold, split_studies
from gnnmed_sim.rehearsal import Rehearsal
from inputs import EXAMPLES, QUICK, data_set

BUDGETS = {"off": "privacy.noise=off", "ε = 8": "privacy.epsilon=8"}
COARSE = 50
TWO_ATLASES = (
    f"graph={{views.coarse={{kind='connectome', regions={COARSE}}}, "
    "views.fine={kind='connectome', regions=200, atlas='atlas/CC200.nii.gz'}}"
)


@dataclass
class Trial:
    example: str
    models: str
    """Kinds, the baseline first. `KIND+PRETEXT` is pre-trained."""
    settings: list[str] = field(default_factory=list)
    folds: int | None = 5
    labelled: int = 1
    """One training patient in so many keeps their label."""


TRIALS = {
    # `smooth` is the graph model that was named, before any run, to reach an AUC of 0.78.
    "abide": Trial("abide", "linear gcn smooth gat gin braingnn"),
    "sharpened": Trial("abide", "smooth", ["model.detail=1.3"]),
    "eeg": Trial(
        "eeg_schizophrenia",
        "linear dgcnn gcb_net rgnn sgc chebnet sage weighted_gat sagpool diffpool mempool "
        "graph_unet siamese triplet",
    ),
    "eeg_in_time": Trial(
        "eeg_schizophrenia",
        "linear dcrnn gcrn gcn_lstm stgcn st_gcn tgcn graph_wavenet astgcn",
        ["graph.window=48", "graph.steps=12", "graph.features=['relative_power']"],
    ),
    "heart": Trial("heart", "linear population_gcn inception_gcn ev_gcn bootstrap_gcn"),
    "ecg": Trial(
        "ptbxl",
        "linear label_gcn label_gat hierarchical_gcn",
        ["variables.sex.categories=[0, 1]"],
    ),
    "ecg_few_labels": Trial(
        "ptbxl", "linear gcn gcn+autoencoder gcn+infomax", ["training={}"], labelled=4
    ),
    "upsampling": Trial(
        "abide",
        "bilinear gsr_net",
        [TWO_ATLASES, "graph.kind=resolutions", "target={kind='super_resolution', regions=200}"],
        folds=None,
    ),
    "two_atlases": Trial("abide", "linear multiscale fusion", [TWO_ATLASES, "graph.kind=views"]),
}


def with_coarse_atlas(data, scratch):
    """An ABIDE cohort file that also has a coarse atlas: CC200's regions, merged by distance."""
    centres = load_study(EXAMPLES / "abide/study.toml", data=data).layout.positions
    merged = cut_tree(ward(centres), COARSE)[:, 0]
    for path in (data / "rois_cc200").iterdir():
        np.save(scratch / f"{path.stem}.npy", read_matrix(path).values @ np.eye(COARSE)[merged])
    fine = '"rois_cc200/{FILE_ID}_rois_cc200.1D"'
    coarse = json.dumps(f"{scratch}/{{FILE_ID}}_rois_cc200.npy")
    cohort = (EXAMPLES / "abide/cohort.toml").read_text()
    both = cohort.replace(fine, f"{{ fine = {fine}, coarse = {coarse} }}")
    (scratch / "cohort.toml").write_text(both)
    return scratch / "cohort.toml"


def few_labels(study, patients, every, scratch):
    """The patients, of whom only one in `every` outside the test part still has a label."""
    for at, patient in enumerate(patients):
        if at % every and study.part(patient.id, patient.site) != "test":
            tensors = patient.stacked()
            tensors["labelled"] = torch.zeros_like(tensors["labelled"])
            save_file(tensors, scratch / f"{at}")
            patient = replace(patient, file=scratch / f"{at}")
        yield patient


def measure(trial, rehearsal, model, budget, scratch):
    kind, _, pretext = model.partition("+")
    pretraining = [f"pretraining.kind={pretext}"] if pretext else []
    study = rehearsal.study([f"model.kind={kind}", budget, *pretraining])
    patients = rehearsal.built(study).patients
    folds = [
        run_fold(each, list(few_labels(each, patients, trial.labelled, scratch)), seed=0)
        for each in split_studies(study, patients, trial.folds)
    ]
    return study.target.metrics(all_predictions(folds))[study.target.headline]


def run(name, trial, models, budgets, out):
    def known():
        return json.loads(out.read_text()) if out.exists() else {}

    data, folder = data_set(trial.example), EXAMPLES / trial.example
    with tempfile.TemporaryDirectory() as scratch:
        scratch, cohort = Path(scratch), folder / "cohort.toml"
        if TWO_ATLASES in trial.settings:
            cohort = with_coarse_atlas(data, scratch)
        settings = [*trial.settings, *QUICK]
        with Rehearsal(folder / "study.toml", cohort, data=data, settings=settings) as rehearsal:
            for model in models:
                keys = {f"{name}, {model}, {label}": budget for label, budget in BUDGETS.items()}
                for key, budget in keys.items():
                    if key not in known() and budget.partition("=")[2] in budgets:
                        figure = measure(trial, rehearsal, model, budget, scratch)
                        write_whole(out, json.dumps(known() | {key: figure}, indent=1).encode())
                figures = " | ".join(f"{known()[k]:.3f}" if k in known() else "–" for k in keys)
                print(f"| `{model}` | {name} | {figures} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=", ".join(TRIALS))
    parser.add_argument("--models", nargs="+", metavar="KIND", help="instead of the trial's own")
    parser.add_argument("--budgets", nargs="+", choices=["off", "8"], default=["off", "8"])
    parser.add_argument("--out", type=Path, default=Path("model-results.json"))
    options = parser.parse_args()
    if unknown := set(options.trials) - set(TRIALS):
        parser.error(f"Unknown trial {unknown.pop()}. Valid: {', '.join(TRIALS)}.")
    print(f"| Model | Trial | {' | '.join(BUDGETS)} |\n|---|---|---|---|")
    for name in options.trials or TRIALS:
        models = options.models or TRIALS[name].models.split()
        run(name, TRIALS[name], models, options.budgets, options.out)


if __name__ == "__main__":
    main()
