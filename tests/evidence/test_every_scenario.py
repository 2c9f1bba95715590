"""The report, predictions and explanations, for every kind of graph and target."""

import json
from xml.etree import ElementTree

import pandas as pd

from gnnmed.report.study import write_report
from gnnmed.storage.model_file import SavedModel, guarantee, save_model
from gnnmed_sim.consortium import Consortium
from scenarios import scenarios
from support import command

SHORT = ["training.steps=2", "privacy.noise=off", "split.test=0.4", "evaluation.by_site=false"]


def one_of_each(files_of):
    """A scenario for each target, and for each form of graph."""
    chosen = {}
    for name in scenarios():
        study = files_of(name).study()
        layout = study.layout
        form = layout.dense, bool(layout.steps), bool(layout.views), layout.symmetric
        if not study.census:
            chosen.setdefault(study.target.kind, name)
            chosen.setdefault((*form, study.target.per), name)
    return sorted(set(chosen.values()))


def test_each_is_reported_predicted_and_explained(files_of, tmp_path, subtests):
    for name in one_of_each(files_of):
        with subtests.test(name):
            check(files_of(name), tmp_path / name)


def check(files, out):
    study = files.study(*SHORT)
    patients = files.patients(study)
    with Consortium(study, patients, seed=0) as consortium:
        outcome = consortium.run()
    released = json.loads(json.dumps(outcome.released, allow_nan=False))
    results = write_report(out, study, released, guarantee(study), sites=["a", "b", "c"])
    assert study.target.headline in results["released"]
    for figure in (out / "figures").iterdir():
        ElementTree.parse(figure)

    model, cohort = out / "model.safetensors", files.folder / "cohort.toml"
    save_model(model, SavedModel(study, outcome.network, guarantee(study)))
    status, text = command("site", "predict", model, cohort, "--out", out)
    assert status == 0, text
    rows = pd.read_csv(out / "predictions.csv", dtype={"patient": str})
    assert set(rows["patient"]) == {patient.id for patient in patients}
    assert {"unfamiliar", "refer"} <= set(rows)
    if study.target.kind == "segmentation":
        assert len(list(out.glob("*.overlay.png"))) == len(rows)

    status, text = command(
        "site", "explain", model, cohort, "--out", out, "--patient", patients[0].id
    )
    assert status == 0, text
    assert pd.read_csv(out / "regions.csv")["attribution"].abs().sum() > 0
