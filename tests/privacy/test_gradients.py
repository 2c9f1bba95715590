import copy
import weakref

import pytest
import torch
from opacus import GradSampleModule
from torch import nn

from gnnmed.chunks import Chunk, groups, load_chunk
from gnnmed.models.base import architectures
from gnnmed.network import Network
from gnnmed.privacy.clipping import Outer
from gnnmed.privacy.gradients import patient_gradients
from support import first_fit, random_network


def engine_gradients(network, patients):
    rows = []
    for group in groups(patients, batched=network.batched):
        chunk = load_chunk(group, dense=network.layout.dense)
        graphs = network.prepare(chunk.graphs)
        pieces = patient_gradients(network, chunk, lambda graphs=graphs: network.loss(graphs))
        formed = [torch.einsum("po,pi->poi", *p) if isinstance(p, Outer) else p for p in pieces]
        rows.append(torch.cat([piece.reshape(len(group), -1) for piece in formed], dim=1))
    return torch.cat(rows)


def loop_gradient(network, patient):
    graphs = load_chunk([patient], dense=network.layout.dense).graphs
    loss = network.loss(network.prepare(graphs)).mean()
    found = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in found])


@pytest.mark.parametrize("kind", architectures.kinds())
@pytest.mark.parametrize("start", [0, 1], ids=["everyone", "one case each"])
def test_engine_equals_a_plain_loop(kind, start, files_of):
    files, study = first_fit(files_of, f"model.kind={kind}")
    network, patients = random_network(study).eval(), files.patients(study)[start:]
    expected = torch.stack([loop_gradient(network, patient) for patient in patients])
    scale = float(expected.abs().max())
    assert scale > 0
    found = engine_gradients(network, patients)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5 * scale)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("kind", ["linear", "smooth", "gcn", "chebnet"])
def test_engine_equals_opacus(kind, files_of):
    files = files_of("connectome")
    study = files.study(f"model.kind={kind}")
    network, patients = random_network(study), files.patients(study)
    graphs = network.prepare(load_chunk(patients, dense=True).graphs)
    wrapped = copy.deepcopy(network)
    layers = nn.ModuleList(layer for layer in wrapped.modules() if isinstance(layer, nn.Linear))
    for layer in layers:
        layer.__class__ = nn.Linear
    GradSampleModule(layers, loss_reduction="sum")
    wrapped.loss(graphs).sum().backward()
    expected = torch.cat([w.grad_sample.flatten(1) for w in wrapped.parameters()], dim=1)
    torch.testing.assert_close(engine_gradients(network, patients), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("kind", ["siamese", "triplet"])
def test_rounding_does_not_choose_among_equal_proxies(kind, files_of):
    files, study = first_fit(files_of, f"model.kind={kind}")
    torch.manual_seed(0)
    network, patients = Network(study), files.patients(study)
    assert len(study.target.classes) > 2
    expected = engine_gradients(network, patients)
    network.model.readout.register_forward_hook(
        lambda _, __, distances: distances * (1 + 2e-7 * torch.randn_like(distances))
    )
    torch.testing.assert_close(engine_gradients(network, patients), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("patients", [1, 3])
def test_frozen_layers_and_changes_in_place(patients):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)), nn.ReLU(True), nn.Linear(4, 1))
    model.batched, x = True, torch.randn(patients, 5, 4)
    model[0].requires_grad_(False), model[2].bias.requires_grad_(False)
    chunk = Chunk(range(patients), None, torch.arange(patients))
    pieces = patient_gradients(model, chunk, lambda: model(x).sum((1, 2)))
    model(x[0]).sum().backward()
    expected = [w.grad if w.requires_grad else torch.zeros_like(w) for w in model.parameters()]
    found = torch.cat([piece[0].flatten() for piece in pieces])
    torch.testing.assert_close(found, nn.utils.parameters_to_vector(expected))


def test_a_step_leaves_nothing_in_memory(files_of):
    files, study = first_fit(files_of, "model.kind=gcn")
    network = random_network(study)
    chunk = load_chunk(files.patients(study), dense=True)
    graphs, seen = network.prepare(chunk.graphs), []
    network.model.readout.register_forward_pre_hook(
        lambda _, inputs: seen.append(weakref.ref(inputs[0].untyped_storage()))
    )
    pieces = patient_gradients(network, chunk, lambda: network.loss(graphs))
    seen += [weakref.ref(piece.untyped_storage()) for piece in pieces]
    del pieces
    assert [storage() for storage in seen] == [None] * len(seen)
