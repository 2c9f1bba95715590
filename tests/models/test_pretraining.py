from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from gnnmed.chunks import load_chunk
from gnnmed.errors import InputError
from gnnmed.plan import Plan
from gnnmed.privacy.accounting import budget
from gnnmed.privacy.gradients import patient_gradients
from gnnmed_client.door import Door
from gnnmed_sim.consortium import Consortium
from support import random_network

KINDS = ["autoencoder", "infomax"]
QUICK = ["explanation.group=false", "evaluation.by_site=false", "model.kind=gcn", "model.hidden=8"]


def states_before_each_round(study, patients):
    """The network as the first site is sent it, by query."""
    states = {}

    class Watching(Door):
        def _sum(self, study, query, *rest):
            state = {name: value.clone() for name, value in query.network.state_dict().items()}
            states.setdefault(query.name, state)
            return super()._sum(study, query, *rest)

    with Consortium(study, patients, seed=0, door=Watching) as consortium:
        return states, consortium.run().network


@pytest.mark.parametrize("kind", KINDS)
def test_unlabelled_patients_train_the_encoder_and_not_the_readout(kind, files_of, tmp_path):
    files = files_of("connectome_repeated_scans")
    study = files.study(*QUICK, f"pretraining.kind={kind}", "training.steps=1", "privacy.noise=off")
    patients = []
    for patient in files.patients(study):
        save_file(patient.stacked() | {"labelled": torch.tensor([False])}, tmp_path / patient.id)
        patients.append(replace(patient, file=tmp_path / patient.id))
    states, network = states_before_each_round(study, patients)

    def loss(state):
        network.load_state_dict(state)
        graphs = network.prepare(load_chunk(patients, dense=True).graphs)
        return network.pretext(network.model, graphs).mean()

    before, after = states["pretraining"], states["gradient"]
    assert loss(after) < 0.95 * loss(before)
    for name in dict(network.model.named_parameters(prefix="model")):
        assert torch.equal(before[name], after[name]) == name.startswith("model.readout")


def test_both_stages_share_one_budget(files_of):
    files = files_of("pretraining")
    study = files.study(*QUICK, "training.steps=2")
    with Consortium(study, files.patients(study), seed=0) as consortium:
        consortium.run()
        costs = next(iter(consortium.doors.values())).ledger.costs(consortium.agreement.digest)
    assert costs["pretraining"] == pytest.approx(0.3 * budget(3, 1e-5))
    assert Plan(study).epsilon(costs)["train"] == pytest.approx(3, rel=1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", ["kind='gat', readout='master'", "kind='dgcnn'"])
def test_a_patients_gradient_is_their_own(kind, model, files_of):
    files = files_of("connectome_repeated_scans")
    study = files.study(f"model={{{model}}}", f"pretraining.kind={kind}")
    network, patients = random_network(study), files.patients(study)[:3]

    def loss(chunk):
        return network.pretext(network.model, network.prepare(chunk.graphs))

    together = load_chunk(patients, dense=True)
    pieces = patient_gradients(network, together, lambda: loss(together))
    for at, patient in enumerate(patients):
        own = loss(load_chunk([patient], dense=True)).mean()
        expected = torch.autograd.grad(own, list(network.parameters()), materialize_grads=True)
        found = [piece[at].view_as(other) for piece, other in zip(pieces, expected, strict=True)]
        torch.testing.assert_close(found, list(expected), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.kind=linear"], "needs a stack of convolutions"),
        (["model.kind=gcn", "training={sampling=0.5, steps=3}"], "training.sampling"),
    ],
)
def test_what_cannot_be_pretrained_is_refused(settings, message, files_of):
    with pytest.raises(InputError, match=message):
        files_of("connectome").study("pretraining.kind=infomax", *settings)
