import json
import tomllib

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower
from torch.nn.utils import parameters_to_vector

from gnnmed.errors import InputError
from gnnmed.link.flower import stamp
from gnnmed.plan import Plan
from gnnmed.queries.gradient import Gradient
from gnnmed.sections.training import Recipe
from gnnmed.strategies.adaptive import FedYogi
from gnnmed.strategies.base import Updates, strategies
from gnnmed.strategies.robust import Median, TrimmedMean
from gnnmed_sim.faults import Faults
from gnnmed_sim.folds import run_fold
from support import ROOT, auc, command, random_network

OFF = ("privacy.noise=off", "training.steps=12", "split.test=0.4")


def weights(fold):
    return parameters_to_vector(fold.outcome.network.parameters()).detach()


def flower_replies(points):
    replies = []
    for node, point in enumerate(points, 1):
        request = Message(RecordDict(), node, "train")
        stamp(request)
        content = {
            "arrays": ArrayRecord({"w": Array(point.numpy())}),
            "metrics": MetricRecord({"num-examples": 1}),
        }
        replies.append(Message(RecordDict(content), reply_to=request))
    return replies


@pytest.mark.parametrize("kind", strategies.kinds())
def test_every_strategy_learns(kind, cohort):
    files, patients = cohort()
    assert auc(run_fold(files.study(*OFF, f"strategy.kind={kind}"), patients, seed=0)) > 0.85


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["strategy.kind=median"], "unmasked"),
        (["strategy.kind=trimmed_mean"], "unmasked"),
        (["strategy.kind=fedprox"], 'needs privacy.noise = "site"'),
        (["strategy.kind=scaffold"], 'needs privacy.noise = "site"'),
        (["strategy.kind=fedavg", "training.local_steps=2"], "Under shared noise"),
        (["strategy.kind=fedsgd", "training.local_steps=2", "privacy.noise=site"], "one step"),
        (["strategy.kind=fedavgg"], 'Did you mean "fedavg"'),
    ],
)
def test_combinations_that_are_refused(settings, message, files_of):
    with pytest.raises(InputError, match=message):
        files_of("connectome").study(*settings)


@pytest.mark.parametrize("kind", ["median", "scaffold", "fedavg"])
def test_whatever_is_read_or_kept_by_site_has_its_whole_noise(kind, files_of):
    plan = Plan(files_of("connectome").study("privacy.noise=site", f"strategy.kind={kind}"))
    assert plan["gradient"].claim.whole_noise
    assert plan["gradient"].claim.by_site == (kind == "median")
    assert plan["gradient"].claim.remembers == (kind == "scaffold")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(Median(), flower.FedMedian), (TrimmedMean(trim=0.2), flower.FedTrimmedAvg)],
)
def test_robust_rules_equal_flowers(ours, theirs):
    points = torch.randn(10, 50, generator=torch.Generator().manual_seed(0)).double()
    by_site = {str(at): point for at, point in enumerate(points)}
    arrays, _ = theirs().aggregate_train(1, flower_replies(points))
    found = ours.combine(Updates(points.sum(0), by_site, 0.0, {})) / len(points)
    np.testing.assert_allclose(found, arrays["w"].numpy())


def test_yogi_equals_flowers():
    options = {"eta": 0.1, "tau": 1e-3, "beta_1": 0.9, "beta_2": 0.99}
    theirs, ours = flower.FedYogi(**options), torch.zeros(20, dtype=torch.float64)
    optimiser = FedYogi(**options).optimiser([ours], Recipe(5, 1.0, 2.0, "sgd"))
    for number, gradient in enumerate(torch.randn(5, 20).double(), 1):
        theirs.current_arrays = {"w": ours.numpy().copy()}
        arrays, _ = theirs.aggregate_train(number, flower_replies([ours - 2 * gradient]))
        ours.grad = gradient
        optimiser.step()
        np.testing.assert_allclose(ours, arrays["w"].numpy())


def test_fedavg_of_one_site_is_plain_descent(cohort):
    files, patients = cohort()
    alone = [patient for patient in patients if patient.site == "site1"]
    fixed = ("privacy.noise=off", "training.momentum=0", "training.learning_rate=1")
    rounds = files.study(*fixed, "training.steps=2", "training.local_steps=3")
    steps = files.study(*fixed, "training.steps=6")
    one, other = (weights(run_fold(study, alone, seed=0)) for study in (rounds, steps))
    torch.testing.assert_close(one, other, rtol=1e-3, atol=1e-5)


def local_path(study, target, arguments, memory):
    """How far a site of ten patients moves, if its optimum lies `target` away in each weight."""
    query = Gradient(study, random_network(study))

    def now():
        return parameters_to_vector(query.network.parameters()).detach().double()

    start = now()
    given = {"rate": 0.5, "adam": 0.0, "typical": 10.0}
    arguments = {name: torch.tensor(value) for name, value in given.items()} | arguments
    update = query.answer(lambda: 10 * (now() - start - target), arguments, memory)
    return -0.5 * update / 10


def test_fedprox_settles_between_the_start_and_the_sites_optimum(files_of):
    settings = ("privacy.noise=site", "training.local_steps=60", "strategy.kind=fedprox")
    study = files_of("connectome").study(*settings, "strategy.mu=0.02")
    moved = local_path(study, 1.0, {}, {})
    torch.testing.assert_close(moved, torch.full_like(moved, 1 / 1.02), rtol=1e-3, atol=0)


def test_scaffold_holds_a_site_at_the_consortiums_optimum(files_of):
    study = files_of("connectome").study("privacy.noise=site", "strategy.kind=scaffold")
    still = {"last": torch.zeros(random_network(study).size)}
    memory = {}
    drifts = [float(local_path(study, 1.0, still, memory).abs().max()) for _ in range(12)]
    assert drifts[0] > 0.8
    assert drifts[-1] < 0.01


@pytest.mark.parametrize("kind", ["median", "trimmed_mean"])
def test_a_hostile_site_is_withstood(kind, cohort, caplog):
    files, patients = cohort()
    settings, faults = (
        ("privacy.noise=site", "privacy.epsilon=20", "split.test=0.4"),
        Faults(hostile=1),
    )
    robust = files.study(*settings, f"strategy.kind={kind}")
    clean = auc(run_fold(robust, patients, seed=0))
    assert "set aside" not in caplog.text
    assert auc(run_fold(robust, patients, seed=0, faults=faults)) > clean - 0.05
    assert caplog.text.count("set aside") == 1
    assert auc(run_fold(files.study(*settings), patients, seed=0, faults=faults)) < clean - 0.15


@pytest.mark.parametrize(("patients", "aside"), [(160.0, False), (20.0, True)])
def test_a_long_update_is_allowed_to_a_large_site_only(patients, aside, caplog):
    by_site = {"a": torch.ones(9), "b": torch.ones(9), "c": torch.ones(9), "d": torch.ones(9) * 8}
    sizes = {"a": 20.0, "b": 20.0, "c": 20.0, "d": patients}
    TrimmedMean().combiner()(Updates(sum(by_site.values()), by_site, 0.0, sizes))
    assert ("d is set aside" in caplog.text) == aside


def test_the_example_plug_in(files_of, tmp_path):
    example, folder = ROOT / "examples/strategy_plugin", files_of("connectome").folder
    project = tomllib.loads((example / "pyproject.toml").read_text())["project"]
    (entry,) = project["entry-points"]["gnnmed.strategies"].values()
    kind = f"strategy.kind={example}/{entry.replace(':', '.py:')}"
    run = ("sim", "run", folder / "study.toml", folder / "cohort.toml", "--out", tmp_path)
    status, output = command(*run, "--set", kind)
    assert status == 2
    assert "unmasked" in output
    settings = ("--set", kind, "--set", "privacy.noise=site", "--set", "split.test=0.5")
    assert command(*run, *settings)[0] == 0
    assert json.loads((tmp_path / "results.json").read_text())["study"]["strategy"]["iterations"]
