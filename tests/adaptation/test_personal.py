from dataclasses import replace

import pytest
import torch

from adaptation_support import OFF, rewritten
from gnnmed.adaptation.local import by_site
from gnnmed.adaptation.personal import fine_tune, mixture
from gnnmed.errors import InputError
from gnnmed.predictions import predict
from gnnmed_sim.folds import run_fold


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
