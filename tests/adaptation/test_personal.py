from dataclasses import replace

import pandas as pd
import pytest
import torch

from adaptation_support import OFF, rewritten
from gnnmed.adaptation.personal import fine_tune, mixture
from gnnmed.errors import InputError
from gnnmed.patients import by_site
from gnnmed.predictions import predict
from gnnmed.storage.model_file import SavedModel, guarantee, load_model, save_model
from gnnmed_sim.folds import run_fold
from support import command


@pytest.fixture(scope="module")
def trained(cohort):
    """A network from two sites, and the patients of the other three as one hospital."""
    files, patients = cohort()
    sites = by_site(patients)
    network = run_fold(files.study(*OFF), sites["site1"] + sites["site2"], seed=0).outcome.network
    return network, [replace(p, site="ours") for k in "345" for p in sites[f"site{k}"]]


@pytest.mark.parametrize("method", [fine_tune, mixture])
def test_a_site_whose_labels_mean_something_else_gains(method, trained, tmp_path):
    network, patients = trained

    def mirror(patient, tensors):
        tensors["x"] = tensors["x"].flip(1, 2).contiguous()

    patients = rewritten(patients, tmp_path, mirror)
    before = {name: value.clone() for name, value in network.state_dict().items()}
    personal = method(network, patients[:140])
    old, new = (
        network.task.metrics(predict(each, patients[140:]))["auc"]
        for each in (network, personal.network)
    )
    assert new > old + 0.15
    assert personal.choice > 0
    assert personal.losses[1] < personal.losses[0]
    torch.testing.assert_close(network.state_dict(), before)


@pytest.mark.parametrize("method", [fine_tune, mixture])
def test_a_few_patients_leave_a_good_model_no_worse(method, trained):
    network, patients = trained
    personal = method(network, patients[:15])
    old, new = (
        network.task.metrics(predict(each, patients[15:]))["auc"]
        for each in (network, personal.network)
    )
    assert new > old - 0.02


def test_too_few_labels_are_refused(trained):
    with pytest.raises(InputError, match="needs 10 labelled patients, not 9"):
        fine_tune(trained[0], trained[1][:9])


@pytest.fixture
def newcomer(cohort, tmp_path):
    """A model that never saw site5, that site's cohort file, and the simulator's fold for it."""
    files, patients = cohort(1.0)
    study = files.study(*OFF, 'consortium.test_only=["site5"]')
    fold = run_fold(study, patients, seed=0)
    save_model(tmp_path / "model", SavedModel(study, fold.outcome.network, guarantee(study)))
    text = (files.folder / "cohort.toml").read_text()
    (tmp_path / "ours.toml").write_text(f'{text}only = {{ site = ["site5"] }}\n')
    return fold, (tmp_path / "ours.toml", "--data", files.folder)


def test_site_adapt_does_what_the_simulator_does(newcomer, cohort, tmp_path):
    fold, ours = newcomer
    status, output = command("site", "adapt", tmp_path / "model", *ours, "--out", tmp_path / "own")
    assert status == 0, output
    assert "keep it at this site" in output
    command("site", "predict", tmp_path / "own", *ours, "--out", tmp_path / "rows.csv")
    expected = fold.predictions.query("site == 'site5'")["p_case"].tolist()
    assert pd.read_csv(tmp_path / "rows.csv")["p_case"].tolist() == pytest.approx(
        expected, abs=1e-4
    )
    assert not load_model(tmp_path / "own").guarantee["private"]
    with pytest.raises(InputError, match="must stay at that site"):
        cohort(1.0)[0].study(f"start.model={tmp_path / 'own'}")


def test_site_adapt_with_labels_and_its_refusals(newcomer, tmp_path):
    _, (ours, *data) = newcomer
    model = tmp_path / "model"
    before, adapt = model.read_bytes(), ("site", "adapt", model, *data)
    status, output = command(*adapt, ours, "--out", tmp_path / "own", "--method", "mixture")
    assert (status, "Cross-validation chose" in output) == (0, True)
    status, output = command(*adapt, ours, "--out", model)
    assert (status, model.read_bytes()) == (2, before)
    status, output = command(*adapt, data[1] / "cohort.toml", "--out", tmp_path / "all")
    assert (status, "from 5 sites" in output) == (2, True)
