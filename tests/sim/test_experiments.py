"""`gnnmed sim sweep`, `compare`, `plan` and `audit`."""

import json

import numpy as np
import pandas as pd
import pytest

from gnnmed_sim import trials
from gnnmed_sim.paired import paired_table
from gnnmed_sim.rehearsal import Rehearsal
from scenarios.connectomes import write_connectomes
from support import command


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    write_connectomes(folder, patients=200, sites=5, regions=20, effect=0.9)
    return [folder / "study.toml", folder / "cohort.toml"]


def run(name, files, out, *arguments):
    status, text = command("sim", name, *files, "--out", out, *arguments)
    assert status == 0, text
    return text


def methods(out):
    return pd.read_csv(out / "methods.csv", index_col="method")


def test_a_sweep_resumes_and_gives_the_same_in_parallel(files, tmp_path):
    grid = ["--grid", "model.kind=linear,smooth", "--seeds", 2, "--grid"]
    run("sweep", files, tmp_path, *grid, "privacy.epsilon=8", "--jobs", 1)
    next((tmp_path / "trials").iterdir()).unlink()
    text = run("sweep", files, tmp_path, *grid, "privacy.epsilon=8,0.1", "--jobs", 2)
    assert "Reused 3 finished runs" in text
    assert "not covered" in text
    table = methods(tmp_path)
    assert table["epsilon"].tolist() == pytest.approx([8, 0.1, 8, 0.1], rel=1e-3)
    assert table.loc["model.kind=linear, privacy.epsilon=0.1", "difference"] < -0.1
    assert (tmp_path / "methods.tex").read_text().count(r"\\") == 5
    assert {"methods.svg", "learning.svg", "epsilon.svg"} < {p.name for p in tmp_path.iterdir()}

    with Rehearsal(*files, settings={"privacy.epsilon": 0.1}) as rehearsal:
        folds = [rehearsal.run(seed=seed).folds[0] for seed in range(2)]
    direct = np.mean([fold.study.target.metrics(fold.predictions)["auc"] for fold in folds])
    assert table["auc"].iloc[-1] == pytest.approx(direct, abs=1e-3)


def test_changed_files_are_not_served_from_an_earlier_sweep(tmp_path):
    write_connectomes(tmp_path / "cohort", patients=40)
    files = [tmp_path / "cohort/study.toml", tmp_path / "cohort/cohort.toml"]
    run("sweep", files, tmp_path, "--seeds", 1)
    assert "Reused 1" in run("sweep", files, tmp_path, "--seeds", 1)
    scan = tmp_path / "cohort/series/p00001.txt"
    np.savetxt(scan, np.loadtxt(scan)[:-1])
    assert "Reused" not in run("sweep", files, tmp_path, "--seeds", 1)


def test_tuning_never_meets_a_test_patient(files, tmp_path, monkeypatch):
    calls, run_fold = [], trials.run_fold

    def spy(study, patients, **options):
        calls.append((study, {patient.id for patient in patients}))
        return run_fold(study, patients, **options)

    monkeypatch.setattr(trials, "run_fold", spy)
    # So steep a decay of the weights flips their sign at every step.
    tune = ["--tune", "training.weight_decay=0.2,0", "--set", "training.steps=2"]
    run("sweep", files, tmp_path, *tune, "--seeds", 1, "--set", "privacy.noise=off")
    *inner, (study, everyone) = calls
    tested = {patient for patient in everyone if study.split.part(patient) == "test"}
    assert [ids for _, ids in inner] == [everyone - tested] * 2
    assert methods(tmp_path)["tuned"].tolist() == ["training.weight_decay=0 (1×)"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--grid", "privacy.epsilom=1,2"], 'Did you mean "epsilon"'),
        (["--grid", "privacy.epsilon"], "is not KEY=A,B"),
        (["--fault", "absnt=0.1"], 'Did you mean "absent"'),
        (["--partition", "sites=1001"], "less than or equal to 1000"),
    ],
)
def test_bad_arguments(files, tmp_path, arguments, said):
    status, text = command("sim", "sweep", *files, "--out", tmp_path, *arguments)
    assert status == 2
    assert said in text


def test_compare(files, tmp_path):
    run("compare", files, tmp_path, "--folds", 2, "--jobs", 1, "--set", "training.steps=10")
    auc = methods(tmp_path)["auc"]
    assert list(auc.index) == ["private", "federated", "pooled", "each site alone"]
    assert auc["federated"] == pytest.approx(auc["pooled"], abs=0.005)
    assert auc["federated"] > max(auc["private"], auc["each site alone"])
    assert pd.read_csv(tmp_path / "sites.csv").notna().sum().tolist() == [5] * 5


def test_compare_leaving_sites_out(files, tmp_path):
    run("compare", files, tmp_path, "--leave-site-out", "--jobs", 1, "--set", "training.steps=3")
    assert list(methods(tmp_path).index) == ["private", "federated", "pooled"]


def test_pairing_finds_a_gap_that_the_separate_intervals_hide(files):
    with Rehearsal(*files) as rehearsal:
        task = rehearsal.study().target
    random = np.random.default_rng(0)
    sick, blur = np.arange(200) % 2, random.normal(size=200)

    def predictions(strength):
        chance = 1 / (1 + np.exp(-(strength * sick + blur)))
        label = np.where(sick, "case", "control")
        columns = {"label": label, "p_control": 1 - chance, "p_case": chance, "set": label}
        return [pd.DataFrame({"site": "a", "patient": range(200), **columns})]

    table = paired_table(task, {"weak": predictions(1), "strong": predictions(1.1)})
    assert table.loc["strong", "low"] < table.loc["weak", "auc"]
    assert table.loc["strong", "difference_low"] > 0
    assert table.loc["weak", ["difference_low", "difference_high"]].tolist() == [0, 0]


def test_a_plan_follows_the_theory_of_two_gaussians():
    arguments = ["--sizes", "300,300,200", "--features", 100, "--epsilon", "0.3,8", "--repeats", 2]
    status, text = command("sim", "plan", *arguments, "--json")
    assert status == 0, text
    scant, ample, off = json.loads(text)
    # From 576 training patients, the difference of the class means has AUC 0.816; the truth, 0.85.
    assert 0.77 < off["auc"] < 0.83
    assert 0.77 < ample["auc"] < 0.83
    assert scant["auc"] < 0.72
    assert 0.08 < off["interval_width"] < 0.2


def test_the_attacks_succeed_with_privacy_off_and_fail_with_it_on(tmp_path):
    write_connectomes(tmp_path / "cohort", patients=150, regions=40)
    files = [tmp_path / "cohort/study.toml", tmp_path / "cohort/cohort.toml"]
    text = run("audit", files, tmp_path, "--guesses", 40, "--seed", 0, "--set", "privacy.epsilon=1")
    assert "No attack contradicted ε = 1" in text
    found = json.loads((tmp_path / "results.json").read_text())["audit"]
    private, off = found["private"], found["off"]
    assert private["canaries"]["epsilon"] <= 1 < 5 < off["canaries"]["epsilon"]
    assert private["membership_auc"] < 0.65 < 0.8 < off["membership_auc"]
    assert private["true_positives_at_1_percent"] < 0.15 < off["true_positives_at_1_percent"]
    assert abs(private["reconstruction"]) < 0.15 < 0.99 < off["reconstruction"]
    assert "Membership inference" in (tmp_path / "report.html").read_text()
