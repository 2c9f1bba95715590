"""How far sites lie apart, sites that only test, and studies that start from a model."""

import json

import pandas as pd
import pytest
import torch

from adaptation_support import OFF, rewritten
from gnnmed.adaptation.local import exact_shift
from gnnmed.agreement import parse_agreement
from gnnmed.errors import InputError
from gnnmed.patients import by_site
from gnnmed.plan import Plan
from gnnmed.public_file import keep_public_file, public_files
from gnnmed.storage.model_file import SavedModel, guarantee, load_model, save_model
from gnnmed.study import load_study
from gnnmed_sim.consortium import Consortium
from gnnmed_sim.folds import run_fold, run_folds
from support import auc, command


def test_the_shift_map_finds_the_odd_sites(cohort, tmp_path):
    files, patients = cohort()

    def spoil(patient, tensors):
        if patient.site == "site1":
            tensors["x"] += 0.8 * (1 - torch.eye(16))
        if patient.site == "site2":
            tensors["y"].fill_(1)

    patients = rewritten(patients, tmp_path, spoil)
    study = files.study("privacy.epsilon=20", "adaptation.profile=0.2", "training.steps=1")
    outcome = run_fold(study, patients, seed=0).outcome
    exact = exact_shift(outcome.network, patients)
    for shift in (outcome.released["shift"], exact):
        assert max(shift, key=lambda site: shift[site]["features"]) == "site1"
        assert max(shift, key=lambda site: shift[site]["labels"]) == "site2"
        assert shift["site2"]["labels"] == pytest.approx(0.5, abs=0.1)
        assert shift["site2"]["shares"]["case"] > 0.9
    x = {
        name: torch.cat([p.stacked()["x"] for p in own]) for name, own in by_site(patients).items()
    }
    rest = torch.cat([own for name, own in x.items() if name != "site1"])
    distance = (x["site1"].mean(0) - rest.mean(0)).norm() / rest.var(0).sum().sqrt()
    assert exact["site1"]["features"] == pytest.approx(float(distance), rel=0.25)


def test_distances_that_noise_has_swamped_are_not_numbers(cohort):
    files, patients = cohort(1.0)
    released = run_fold(files.study("privacy.epsilon=0.1"), patients, seed=0).outcome.released
    assert {(row["features"], row["labels"]) for row in released["shift"].values()} == {
        (None, None)
    }


def test_a_site_that_only_tests_has_no_say_in_the_model(cohort):
    files, patients = cohort(1.0)
    study = files.study(*OFF, 'consortium.test_only=["site5"]')
    with Consortium(study, patients, seed=0) as consortium:
        outcome = consortium.run()
        (door,) = (door for door in consortium.doors.values() if door.site == "site5")
        asked = door.ledger.costs(consortium.agreement.digest)
    assert "evaluation" in asked
    assert all("test" in Plan(study)[query].claim.parts for query in asked)
    without = run_fold(files.study(*OFF), [p for p in patients if p.site != "site5"], seed=0)
    torch.testing.assert_close(outcome.network.state_dict(), without.outcome.network.state_dict())
    with pytest.raises(InputError, match='Did you mean "site5"'):
        Consortium(files.study('consortium.test_only=["site55"]'), patients)


def test_leave_site_out(cohort, tmp_path):
    files, patients = cohort()
    run = ("sim", "run", files.folder / "study.toml", files.folder / "cohort.toml")
    assert command(*run, "--out", tmp_path, "--leave-site-out", "--folds", 3)[0] == 2
    assert command(*run, "--out", tmp_path, "--leave-site-out", "--seed", 0)[0] == 0
    rows = pd.read_csv(tmp_path / "predictions.csv")
    assert sorted(rows["patient"]) == sorted(patient.id for patient in patients)
    assert rows.groupby("fold")["site"].unique().tolist() == [[f"site{k}"] for k in range(1, 6)]
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["privacy"]["epsilon"] <= 3
    assert results["metrics"]["auc"] > 0.7


@pytest.fixture
def sequel(cohort, tmp_path):
    """An earlier study's fold on four sites, and a way to write a study that starts from it."""
    files, patients = cohort(1.0)
    study = files.study(*OFF, "adaptation.features=combat", "split.test=0.3")
    fold = run_fold(study, [patient for patient in patients if patient.site != "site5"], seed=0)
    saved = SavedModel(study, fold.outcome.network, guarantee(study))
    save_model(tmp_path / "earlier.safetensors", saved)
    text = 'name = "later"\n[start]\nmodel = "earlier.safetensors"\n[privacy]\nepsilon = 3\n'
    (tmp_path / "study.toml").write_text(text)
    return fold, patients, lambda *settings: load_study(tmp_path / "study.toml", settings=settings)


def test_a_warm_start_keeps_the_split_and_goes_on_from_the_weights(sequel, tmp_path):
    earlier, patients, later = sequel
    study = later("training.steps=1", "training.learning_rate=1e-6")
    assert study.split == earlier.study.split
    assert "centre" not in Plan(study)
    network = run_fold(study, patients, seed=0).outcome.network
    before = earlier.outcome.network
    torch.testing.assert_close(network.model.state_dict(), before.model.state_dict())
    torch.testing.assert_close(network.centre, before.centre)

    save_model(tmp_path / "later", SavedModel(study, network, guarantee(study)))
    (tmp_path / "earlier.safetensors").unlink()
    promise = load_model(tmp_path / "later").guarantee
    assert promise["earlier"]["noise"] == "off"
    assert not promise["private"]


def test_a_frozen_study_only_evaluates(sequel):
    earlier, patients, later = sequel
    study = later("start.frozen=true", "privacy.noise=off", 'consortium.test_only=["site5"]')
    assert not {"gradient", "count", "calibration", "temperature"} & set(Plan(study))
    fold = run_fold(study, patients, seed=0)
    torch.testing.assert_close(
        fold.outcome.network.state_dict(), earlier.outcome.network.state_dict()
    )
    assert fold.outcome.released["auc"] == pytest.approx(auc(fold), abs=0.01)
    alone = run_fold(study, by_site(patients)["site5"], seed=0)
    assert len(alone.predictions) == len(by_site(patients)["site5"])
    assert alone.outcome.released["auc"] == pytest.approx(auc(alone), abs=0.01)


def test_a_study_with_a_start_travels_to_a_site(sequel, tmp_path):
    _, patients, later = sequel
    with Consortium(later(), patients) as consortium:
        agreement = consortium.agreement
    for file in public_files(agreement.study):
        keep_public_file(tmp_path / "public", file.name, file.path.read_bytes())
    assert parse_agreement(agreement.text, tmp_path / "public").digest == agreement.digest


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("split.salt=other", r"keeps its \[split\]"),
        ("model.kind=gcn", r"keeps its \[model\]"),
        ('consortium.test_only=["site1"]', '"site1" trained'),
        ("start.model=study.toml", "cannot be read"),
        ("start.model=nowhere", "is not in"),
    ],
)
def test_a_start_that_would_mislead_is_refused(setting, message, sequel):
    with pytest.raises(InputError, match=message):
        sequel[2](setting)


@pytest.mark.parametrize("folds", [3, "sites"])
def test_a_start_cannot_be_split_anew(folds, sequel):
    _, patients, later = sequel
    with pytest.raises(InputError, match="keeps the earlier split"):
        run_folds(later(), patients, folds)


def test_a_frozen_study_has_a_report(sequel, cohort, tmp_path):
    files = (tmp_path / "study.toml", cohort(1.0)[0].folder / "cohort.toml")
    settings = ("--set", "start.frozen=true", "--set", 'consortium.test_only=["site5"]')
    status, output = command("sim", "run", *files, "--out", tmp_path / "out", *settings)
    assert status == 0, output
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert all("test" in release["parts"] for release in results["privacy"]["releases"])
    assert results["by_site"]["site5"]["patients"] == 80
