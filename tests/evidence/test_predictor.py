"""`gnnmed site predict` and `explain`, on a machine that has only the model file."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.torch import save_file

from gnnmed.predictor import Predictor
from gnnmed.storage.model_file import SavedModel, guarantee, save_model
from gnnmed_sim.folds import run_fold
from gnnmed_sim.simulation import without_extras
from support import command


@pytest.fixture
def model(finished):
    return finished[1] / "model.safetensors"


@pytest.fixture
def new(planted, finished, tmp_path):
    """Twelve test patients' scans, with a table that has no labels, and no atlas."""
    rows = pd.read_csv(finished[1] / "predictions.csv")[:12].set_index("patient")
    for patient in rows.index:
        shutil.copy(planted.folder / f"series/{patient}.txt", tmp_path)
    (tmp_path / "new.csv").write_text("\n".join(["id", *rows.index]))
    (tmp_path / "new.toml").write_text('table = "new.csv"\npatient = "id"\nfiles = "{id}.txt"')
    return tmp_path, rows


def test_unlabelled_patients_get_what_the_study_gave_them(model, new):
    folder, expected = new
    status, text = command("site", "predict", model, folder / "new.toml", "--out", folder / "out")
    assert status == 0, text
    rows = pd.read_csv(folder / "out/predictions.csv").set_index("patient")
    assert "label" not in rows
    assert "Taken as missing: sex" in text
    columns = ["p_case", "set", "prediction", "uncertainty", "unfamiliar", "refer"]
    pd.testing.assert_frame_equal(rows[columns], expected[columns], atol=1e-5)
    assert (folder / "out/predictions.csv").stat().st_mode & 0o077 == 0


def test_bare_scans_need_no_cohort_file_and_may_repeat(model, new):
    folder, expected = new
    scans = [folder / f"{expected.index[0]}.txt", folder / "copy.txt"]
    shutil.copy(*scans)
    status, text = command("site", "predict", model, *scans)
    assert status == 0, text
    rows = pd.read_csv(io.StringIO(text), nrows=2)
    assert rows["patient"].tolist() == [str(scan) for scan in scans]
    np.testing.assert_allclose(rows["p_case"], expected["p_case"].iloc[0], atol=1e-5)


def test_a_scan_unlike_any_in_training_is_flagged_and_referred(model, tmp_path):
    np.savetxt(tmp_path / "noise.txt", np.random.default_rng(0).normal(size=(60, 16)))
    predictor = Predictor(model)
    (row,) = predictor.predict(predictor.read(tmp_path / "noise.txt")).itertuples()
    assert row.unfamiliar
    assert row.refer


def test_a_site_sizes_its_sets_and_tests_itself_without_training_patients(model, planted, tmp_path):
    cohort, predictor = planted.folder / "cohort.toml", Predictor(model)
    held = predictor.held_out(predictor.read(cohort))
    assert {predictor.study.part(p.id, p.site) for p in held} == {"calibration", "test"}
    predictor.calibrate(held)
    estimates = predictor.evaluate(held)
    assert estimates["coverage"]["value"] == pytest.approx(0.95, abs=0.01)
    status, text = command("site", "predict", model, cohort, "--out", tmp_path)
    assert status == 0, text
    assert f"{estimates['auc']['value']:.3f}" in (tmp_path / "predictions.html").read_text()


def test_explanations_point_at_the_planted_regions(model, new, planted):
    folder, expected = new
    status, text = command(
        "site", "explain", model, folder / "new.toml", "--out", folder, "--edges", 5
    )
    assert status == 0, text
    regions, edges = (pd.read_csv(folder / f"{name}.csv") for name in ("regions", "edges"))
    strength = regions["attribution"].abs().groupby(regions["node"] - 1).mean()
    assert set(strength.nlargest(3).index) == set(planted.regions)
    assert len(edges) == 12 * 5
    logits = np.log(expected["p_case"] / expected["p_control"])
    assert (regions.groupby("patient")["attribution"].sum() - logits).std() < 1e-4


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["explain", "--method", "gradcam"], 'Did you mean "grad_cam"'),
        (["explain", "--method", "attention"], "no attention"),
        (["explain", "--patient", "nobody"], 'No patient has the id "nobody"'),
        (["predict", "absent.txt"], "absent.txt"),
        (["predict", "--calibrate", "new.toml"], "Too few labelled patients"),
    ],
)
def test_bad_input_is_named(model, new, monkeypatch, arguments, said):
    monkeypatch.chdir(new[0])
    status, text = command("site", arguments[0], model, "new.toml", *arguments[1:], "--out", "out")
    assert (status, said in text) == (2, True), text
    assert not (new[0] / "out").exists()


@pytest.mark.parametrize("damage", ["cut", "weights", "nan", "study"])
def test_a_damaged_model_is_refused(model, new, damage):
    with safe_open(model, "pt") as stored:
        metadata, tensors = stored.metadata(), {k: stored.get_tensor(k) for k in stored.keys()}  # noqa: SIM118
    if damage == "weights":
        del tensors["centre"]
    elif damage == "nan":
        tensors["centre"][0] = np.nan
    elif damage == "study":
        metadata["study"] = "{"
    save_file(tensors, path := new[0] / "damaged.safetensors", metadata)
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:-9])
    status, text = command("site", "predict", path, new[0] / "new.toml")
    assert (status, "damaged.safetensors" in text) == (2, True), text


def test_only_earlier_results_are_replaced(model, new):
    folder, _ = new
    records = (folder / "new.csv").read_text()
    (folder / "features.csv").write_text(records)
    arguments = model, folder / "new.toml", "--out"
    for status, text in (
        command("site", "predict", *arguments, folder / "new.csv"),
        command("site", "explain", *arguments, folder),
    ):
        assert (status, "holds something else" in text) == (2, True)
    assert (folder / "new.csv").read_text() == (folder / "features.csv").read_text() == records
    assert [command("site", "predict", *arguments, folder / "a.csv")[0] for _ in "12"] == [0, 0]


def test_the_model_file_carries_each_sites_harmonisation(planted, tmp_path):
    settings = ["adaptation.features=mean", "privacy.noise=off", "training.steps=5"]
    study = without_extras(planted.study(*settings))
    fold = run_fold(study, planted.built, seed=0)
    save_model(tmp_path / "m", SavedModel(study, fold.outcome.network, guarantee(study)))
    expected = fold.predictions.iloc[0]
    scan = planted.folder / f"series/{expected['patient']}.txt"

    def chance(site):
        model = Predictor(tmp_path / "m")
        return model.predict(model.read(scan, site=site))["p_case"][0], " ".join(model.notes)

    (known, quiet), (unknown, warning) = chance(expected["site"]), chance("elsewhere")
    assert known == pytest.approx(expected["p_case"], abs=1e-5)
    assert unknown != pytest.approx(known, abs=1e-3)
    assert "correction is missing" in warning
    assert "correction" not in quiet
