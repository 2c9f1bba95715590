"""Metrics from tallies and from predictions, and their intervals."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics as reference
from torch_geometric.data import Data

from gnnmed.estimates import added, from_predictions, from_tally
from gnnmed.tasks.classes import Classes
from gnnmed.tasks.curves import Curve
from gnnmed.tasks.histograms import bumps, counts_of, range_noise, settled

THRESHOLD = torch.tensor(0.7)


def sample(cases, classes=2, seed=0, strength=1.0):
    """A task, with outputs that know something of the labels."""
    task = Classes(column="c", classes=[f"k{at}" for at in range(classes)])
    random = torch.Generator().manual_seed(seed)
    y = torch.randint(classes, (cases,), generator=random)
    logits = strength * torch.eye(classes)[y] + 0.7 * torch.randn(cases, classes, generator=random)
    return task, logits.diff() if classes == 2 else logits, Data(y=y)


def tally_of(task, outputs, graphs, noise=0.0, seed=0):
    values = task.tally(outputs, graphs, THRESHOLD).double().sum(0).numpy()
    values += noise * np.random.default_rng(seed).normal(size=len(values))
    return {"values": values.tolist(), "noise": noise}


def rows_of(task, outputs, graphs):
    rows = pd.DataFrame(task.report(outputs, graphs, THRESHOLD))
    return rows.assign(site="a", patient=rows.index)


def test_bumps_have_norm_one_and_give_back_their_counts():
    values = torch.rand(500, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    coded = bumps(values, 100)
    np.testing.assert_allclose(coded.norm(dim=1), 1)
    expected = np.histogram(values, 100, (0, 1))[0]
    np.testing.assert_allclose(counts_of(coded.sum(0).numpy()), expected, atol=1e-6)
    assert range_noise(np.triu(np.ones((100, 100)))).max() < 100**0.5 / 3
    assert settled(np.array([2.0, -1, 3, -1])).tolist() == [1.5, 0, 1.5, 0]


@pytest.mark.parametrize("classes", [2, 4])
def test_exact_metrics_agree_with_scikit_learn_and_with_the_tally(classes):
    task, outputs, graphs = sample(3000, classes)
    rows, y, chances = rows_of(task, outputs, graphs), graphs.y, task.chances(outputs).numpy()
    scored, called = [1] if classes == 2 else range(classes), chances.argmax(1)

    def mean(score):
        return np.mean([score(y == at, chances[:, at], called == at) for at in scored])

    def gap(truth, p, _):
        return (truth.numpy() - pd.Series(p)).groupby(p // 0.1).sum().abs().sum() / len(p)

    expected = {
        "auc": mean(lambda truth, p, _: reference.roc_auc_score(truth, p)),
        "auprc": mean(lambda truth, p, _: reference.average_precision_score(truth, p)),
        "brier": mean(lambda truth, p, _: reference.brier_score_loss(truth, p)),
        "sensitivity": mean(lambda truth, _, said: reference.recall_score(truth, said)),
        "specificity": mean(lambda truth, _, said: reference.recall_score(~truth, ~said)),
        "calibration_error": mean(gap),
        "accuracy": reference.accuracy_score(y, called),
        "balanced_accuracy": reference.balanced_accuracy_score(y, called),
    }
    exact = task.metrics(rows)
    assert {name: exact[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    read = task.read(torch.tensor(tally_of(task, outputs, graphs)["values"]))
    assert read == pytest.approx(exact, abs=0.008)
    assert task.tally(outputs, graphs, THRESHOLD).norm(dim=1).max() <= 1 + 1e-6


@pytest.mark.parametrize("noise", [0.0, 2.0])
def test_the_interval_holds_the_populations_value(noise):
    truth = (large := sample(100_000, seed=99))[0].metrics(rows_of(*large))
    held, aucs, widths = [], [], []
    for seed in range(30):
        task, outputs, graphs = sample(200, seed=seed)
        found = from_tally(task, tally_of(task, outputs, graphs, noise, seed))
        for name in ("auc", "accuracy", "sensitivity", "brier", "coverage"):
            low, high = found[name]["interval"]
            held.append(low <= truth[name] <= high)
        aucs.append(found["auc"]["value"])
        widths.append(np.diff(found["auc"]["interval"]))
    assert 0.88 <= np.mean(held) < 1
    assert np.mean(widths) == pytest.approx(3.92 * np.std(aucs), rel=0.35)


def test_a_figure_that_noise_has_swamped_is_not_a_number():
    task, outputs, graphs = sample(10)
    for seed in range(25):
        auc = from_tally(task, tally_of(task, outputs, graphs, 3.0, seed))["auc"]
        assert auc == {"value": None, "interval": None, "swamped": True}


def test_without_noise_an_unknown_figure_is_not_called_swamped():
    task, outputs, graphs = sample(50)
    graphs.y.fill_(1)
    found = from_tally(task, tally_of(task, outputs, graphs))
    assert found["auc"] == {"value": None, "interval": None, "swamped": False}
    assert found["sensitivity"]["value"] is not None


def test_tallies_add_up_with_their_variances():
    both = added([{"values": [1, 2], "noise": 3}, {"values": [5, 6], "noise": 4}])
    assert both == {"values": [6, 8], "noise": 5}


def test_exact_intervals_resample_patients_and_not_cases():
    task, outputs, graphs = sample(60)
    rows = rows_of(task, outputs, graphs)
    once, tenfold = (from_predictions(task, pd.concat([rows] * n))["auc"] for n in (1, 10))
    assert tenfold["interval"] == pytest.approx(once["interval"])


def test_a_calibration_error_is_given_only_where_it_stands_above_the_noise():
    def found(scale):
        drawn = [sample(285, seed=seed) for seed in range(8)]
        tallies = [tally_of(t, o * scale, g, 1.2, seed) for seed, (t, o, g) in enumerate(drawn)]
        return [from_tally(drawn[0][0], tally)["calibration_error"]["swamped"] for tally in tallies]

    assert all(found(2.0))  # The true log odds.
    assert not any(found(-2.0))


def test_the_reliability_of_true_probabilities_is_the_diagonal():
    task, outputs, graphs = sample(20_000)
    ((truth, chances),) = task.curves(rows_of(task, outputs / 0.49, graphs)).values()
    np.testing.assert_allclose(*Curve.exact(truth, chances).reliability(10), atol=0.025)
