import numpy as np
import pytest
import torch

from gnnmed.errors import InputError
from gnnmed_sim.faults import Faults
from gnnmed_sim.folds import run_fold
from scenarios.connectomes import write_connectomes
from support import Files, auc


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    files = Files(tmp_path_factory.mktemp("cohort"))
    write_connectomes(files.folder, patients=300, sites=10, effect=1.2)
    patients = files.patients(files.study())

    def run(*settings, **faults):
        study = files.study("training.steps=12", *settings)
        return run_fold(study, patients, seed=0, faults=Faults(**faults))

    return run


def weights(fold):
    return torch.nn.utils.parameters_to_vector(fold.outcome.network.parameters())


def test_each_round_is_metered(run):
    fold = run()
    assert len(fold.traffic) == fold.outcome.released["rounds"]
    steps = [each for each in fold.traffic if each.query == "gradient"]
    assert {each.bytes_up for each in steps} == {10 * 8 * (fold.outcome.network.size + 1)}
    assert all(each.seconds > each.slowest > 0 for each in steps)
    assert list(fold.checkpoints) == [1, 2, 4, 8]


def test_absent_sites_miss_rounds_and_come_back(run):
    fold = run(absent=0.2)
    assert np.mean([each.sites for each in fold.traffic]) == pytest.approx(8, abs=0.8)
    assert not fold.outcome.released["lost_rounds"]
    assert auc(fold) > auc(run()) - 0.05
    assert torch.equal(weights(fold), weights(run(absent=0.2)))


def test_late_sites_join(run):
    assert [each.sites for each in run(late=3, join=4).traffic[:6]] == [7, 7, 7, 7, 10, 10]


def test_stragglers_cost_bytes_and_change_nothing(run):
    calm, slow = run(), run(straggle=0.3)
    assert torch.equal(weights(calm), weights(slow))
    assert sum(t.bytes_down for t in slow.traffic) > 1.2 * sum(t.bytes_down for t in calm.traffic)


def test_a_dropout_loses_the_round_and_its_budget_stays_spent(run):
    fold = run(dropout=0.04)
    lost = [each for each in fold.traffic if each.replies < each.sites]
    assert len(lost) == len(fold.outcome.released["lost_rounds"]) > 0
    assert 2.999 < fold.epsilon <= 3


def test_wrong_labels_and_hostile_sites_do_harm(run):
    assert auc(run()) > 0.9
    assert auc(run(hostile=2, scale=-10)) < 0.3
    assert auc(run("privacy.noise=off", label_noise=1)) < 0.8
    assert run(label_noise=1).predictions["label"].equals(run().predictions["label"])


def test_more_faulty_sites_than_sites(run):
    with pytest.raises(InputError, match="hostile is 11"):
        run(hostile=11)
