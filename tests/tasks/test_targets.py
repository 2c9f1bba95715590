"""Multi-label, regression and survival targets, class weights, and whose a label is."""

import itertools
import math
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from torch_geometric.data import Data

from gnnmed.errors import InputError
from gnnmed.predictions import predict
from gnnmed.records.record import Record
from gnnmed.report.readings import biomarkers
from gnnmed.tasks.classes import Classes
from gnnmed.tasks.concordance import concordance
from gnnmed.tasks.labels import Labels
from gnnmed.tasks.regression import Regression
from gnnmed.tasks.survival import Survival
from gnnmed_sim.folds import run_fold
from scenarios.tables import write_table
from support import Files, random_network

QUICK = ("evaluation.by_site=false", "explanation.group=false", "training.steps=15")
SPLIT = ("split.test=0.35", "split.calibration=0.3")


def record(**fields):
    return Record("p", "s", fields, {}, None, Path("t.csv"), 2)


def graphs(y, prior):
    return Data(y=y, prior=prior[None])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    @cache
    def once(target, *settings):
        files = Files(tmp_path_factory.mktemp(target))
        write_table(files.folder, target, patients=900)
        study = files.study(*QUICK, *SPLIT, *settings)
        fold = run_fold(study, files.patients(study), seed=0)
        return fold, study.target.metrics(fold.predictions)

    return once


@pytest.mark.parametrize(
    ("target", "metric", "low", "high", "agreement"),
    [
        ("labels", "auc", 0.9, 1, 0.08),
        ("regression", "mae", 20, 40, 10),
        ("survival", "c_index", 0.75, 1, 0.05),
    ],
)
def test_a_private_study_learns_reports_and_covers(run, target, metric, low, high, agreement):
    fold, exact = run(target)
    assert low < exact[metric] <= high
    assert fold.outcome.released[metric] == pytest.approx(exact[metric], abs=agreement)
    assert 0.83 < exact["coverage"] < 0.98
    assert fold.outcome.released["coverage"] == pytest.approx(exact["coverage"], abs=0.05)


def test_a_tables_biomarkers_are_its_features(run):
    fold, _ = run("classes", "explanation.group=true")
    found = biomarkers(fold.study, [fold.outcome.released])
    assert [feature["name"] for feature in found["regions"]] == ["marker"]


def test_survival_curves_fall_and_expect_the_events_that_are_seen(run):
    fold, exact = run("survival")
    assert (np.diff(fold.predictions.filter(like="survival_"), axis=1) < 0).all()
    assert exact["observed_to_expected"] == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(
    ("text", "answers"),
    [("MI", [1, 0, 0]), ("cd; mi", [1, 1, 0]), ("CD|?HYP", [0, 1, -1]), ("None", [0, 0, 0])],
)
def test_a_list_of_labels(text, answers):
    task = Labels(labels=["MI", "CD", "HYP"], column="found")
    assert task.encode(record(found=text)).tolist() == answers
    assert task.encode(record(found=None)) is None
    with pytest.raises(InputError, match=r'"MII" is not a label of found. Did you mean "MI"'):
        task.encode(record(found=f"{text}|MII"))


def test_a_label_that_is_not_annotated_teaches_nothing():
    task = Labels(labels=["a", "b", "c"])
    y = task.encode(record(a="Yes", b=None, c="0.0"))
    outputs = torch.zeros(1, 3, requires_grad=True)
    task.loss(outputs, graphs(y[None], task.first_prior())).backward()
    assert outputs.grad.tolist() == [[-0.5, 0, 0.5]]


def test_multi_label_metrics_are_scikit_learns_over_annotated_labels():
    torch.manual_seed(0)
    task, y = Labels(labels=["a", "b", "c"]), torch.randint(-1, 2, (200, 3))
    outputs = torch.randn(200, 3) + (y == 1)
    rows = pd.DataFrame(task.report(outputs, Data(y=y), torch.tensor(0.7)))
    pairs = [(y[:, at][known], outputs[:, at][known]) for at, known in enumerate((y >= 0).T)]
    exact = task.metrics(rows)
    assert exact["auc"] == pytest.approx(np.mean([roc_auc_score(*pair) for pair in pairs]))
    assert exact["auprc"] == pytest.approx(np.mean([average_precision_score(*p) for p in pairs]))
    binned = task.read(task.tally(outputs, Data(y=y), torch.tensor(0.7)).sum(0).double())
    for name in ("auc", "auprc", "brier", "coverage", "set_size"):
        assert binned[name] == pytest.approx(exact[name], abs=0.02)


def test_regression_does_not_depend_on_the_unit():
    slopes = []
    for unit in (1, 1000):
        task, y = Regression(column="c", range=(0, 80 * unit)), torch.tensor([10.0, 20, 60]) * unit
        prior = task.prior(task.summary(y).sum(0), 0)
        torch.testing.assert_close(prior, torch.stack([y.mean(), y.std(correction=0)]))
        outputs = torch.ones(3, 1, requires_grad=True)
        task.loss(task.place(outputs, prior), graphs(y, prior)).sum().backward()
        slopes.append(outputs.grad)
    torch.testing.assert_close(*slopes)
    assert slopes[0].abs().max() <= 0.5


def test_the_survival_loss_is_the_likelihood_of_a_patients_own_intervals():
    task, hazards = Survival(horizon=3, intervals=3), torch.tensor([0.1, 0.2, 0.5])
    y = torch.tensor([[1.5, 1], [1.5, 0], [9, 1], [0, 1], [3, 1]])
    likelihood = (-task.loss(torch.zeros(5, 1), graphs(y, hazards.logit()))).exp()
    expected = [0.9 * 0.2, 0.9 * 0.8**0.5, 0.9 * 0.8 * 0.5, 0.1, 0.9 * 0.8 * 0.5]
    assert likelihood.tolist() == pytest.approx(expected, rel=1e-5)


def test_the_life_table_gives_the_hazards():
    random = np.random.default_rng(0)
    time, watched = random.weibull(2, 20_000) * 3, random.uniform(0, 8, 20_000)
    y = torch.tensor(np.stack([np.minimum(time, watched), time < watched], 1)).float()
    task = Survival(horizon=4, intervals=[1, 1.5, 2, 3])
    edges = np.array([0, 1, 1.5, 2, 3, 4])
    assert task.summary(y).norm(dim=1).max() <= 1 + 1e-6
    hazards = task.prior(task.summary(y).sum(0), 0).sigmoid()
    assert hazards.numpy() == pytest.approx(1 - np.exp(-np.diff((edges / 3) ** 2)), abs=0.02)


def test_concordance_counts_every_comparable_pair():
    time, event, risk = np.random.default_rng(0).integers([9, 2, 6], size=(120, 3)).T
    scores = [
        (risk[i] > risk[j]) + (risk[i] == risk[j]) / 2
        for i, j in itertools.permutations(range(120), 2)
        if event[i] and (time[i] < time[j] or (time[i] == time[j] and not event[j]))
    ]
    assert concordance(time, event, risk) == pytest.approx(np.mean(scores))
    assert concordance(time, 0 * event, risk) is None


def test_half_an_outcome_is_refused():
    with pytest.raises(InputError, match="row 2: Only one of time and event"):
        Survival(horizon=1).encode(record(time="3", event=None))


@pytest.mark.parametrize("weights", ["balanced", {"rare": 9}])
def test_class_weights_even_out_the_classes_and_lengthen_no_gradient(weights):
    task = Classes(column="c", classes=["common", "rare"], weights=weights)
    y = torch.tensor([0] * 900 + [1] * 100)
    loss = task.loss(torch.zeros(1000, 1), graphs(y, task.prior(task.summary(y).sum(0), 0)))
    assert float(loss[y == 0].sum()) == pytest.approx(float(loss[y == 1].sum()), rel=0.01)
    assert float(loss.max()) == pytest.approx(math.log(2))


def test_a_patients_label_holds_for_all_their_records_which_get_one_prediction(files_of):
    files = files_of("table_regression")
    rows = {}
    for per in ("patient", "record"):
        study = files.study(f"target.per={per}")
        found = predict(random_network(study), files.patients(study))
        rows[per] = found[found["patient"] == "p0"]
    assert rows["record"]["labelled"].tolist() == [True, False, False]
    assert rows["patient"]["prediction"].tolist() == pytest.approx(
        [rows["record"]["prediction"].mean()]
    )


def test_a_patient_cannot_have_two_labels(tmp_path):
    write_table(tmp_path, "regression", visits=2)
    files = Files(tmp_path)
    with pytest.raises(InputError, match=r'row 3: Patient "p0" has score .* in row 2 of'):
        files.patients(files.study("target.per=patient"))
