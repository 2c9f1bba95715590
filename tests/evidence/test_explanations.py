"""The methods of explanation, on models whose answers are known."""

import pytest
import torch
from torch_geometric.data import Data

from gnnmed.chunks import load_chunk
from gnnmed.errors import InputError
from gnnmed.explanations.methods import METHODS, each_case, signed_attribution
from gnnmed.explanations.probe import Probe
from gnnmed.models.base import architectures
from gnnmed.network import Network
from support import first_fit, random_network


def cases_of(files, study, count=3):
    dense = study.layout.dense
    return load_chunk(files.patients(study)[: count if dense else 1], dense=dense).graphs


def probe_of(network, graphs):
    outputs, _ = network.eval()(network.prepare(graphs))
    direction = torch.zeros_like(outputs)
    direction[:, -1] = 1
    return Probe(network, graphs, direction), outputs[:, -1]


@pytest.mark.parametrize("kind", architectures.kinds())
@torch.no_grad()
def test_integrated_gradients_add_up_to_the_prediction(kind, files_of):
    files, study = first_fit(files_of, f"model.kind={kind}")
    probe, outputs = probe_of(random_network(study), next(each_case(cases_of(files, study))))
    found = METHODS["integrated_gradients"].run(probe, 8)
    torch.testing.assert_close(probe(probe.x), outputs)
    moved = float((outputs - probe(torch.zeros_like(probe.x))).sum())
    jumps = "pool" in kind  # Dropping nodes makes steps along the path, which no gradient sees.
    slack = (0.15 if jumps else 0.05) * float(found.regions.abs().sum()) + 1e-6
    assert float(found.regions.sum()) == pytest.approx(moved, abs=slack)


@pytest.mark.parametrize("method", ["integrated_gradients", "grad_cam", "gnnexplainer"])
@torch.no_grad()
def test_a_model_that_reads_one_edge_is_explained_by_that_edge(method, tmp_path, files_of):
    study = files_of("connectome").study("model.kind=linear")
    wide = study.graph.model_validate({"kind": "connectome", "regions": 30})  # Scaled to length 1.
    network = Network(study.model_copy(update={"graph": wide}))
    cell = network.model.flatten.index.tolist().index(3 * 30 + 7)
    network.model.weigh.weight[0, cell] = 20
    x = torch.randn(30, 30, generator=torch.Generator().manual_seed(0))
    x[3, 7] = x[7, 3] = 1
    probe, outputs = probe_of(network, Data(x=(x + x.T)[None], adj=torch.ones(1, 30, 30)))
    found = METHODS[method].run(probe, 4)
    assert set(found.regions[0].topk(2).indices.tolist()) == {3, 7}
    assert divmod(int(found.edges[0].triu().argmax()), 30) == (3, 7)
    if METHODS[method].signed:
        assert float(found.edges[0, 3, 7]) == pytest.approx(float(outputs), rel=1e-4)


@torch.no_grad()
def test_grad_cam_shares_the_prediction_among_the_node_states(files_of):
    files = files_of("connectome")
    study = files.study("model.kind=gcn", "model.readout=mean")
    probe, outputs = probe_of(random_network(study), cases_of(files, study))
    found = METHODS["grad_cam"].run(probe, 1)
    assert found.edges is None
    torch.testing.assert_close(
        found.regions.sum(1), outputs - probe(probe.x * 0), atol=1e-4, rtol=0
    )


@torch.no_grad()
def test_attention_lies_on_the_graphs_edges(files_of):
    files = files_of("connectome_repeated_scans")
    study = files.study("model.kind=gat")
    graphs = cases_of(files, study)
    found = METHODS["attention"].run(probe_of(random_network(study), graphs)[0], 1)
    assert torch.equal(found.edges > 0, graphs.adj + torch.eye(12) > 0)
    torch.testing.assert_close(found.regions.sum(1), torch.ones(len(graphs.x)))


def test_attention_is_refused_where_there_is_none(files_of):
    with pytest.raises(InputError, match="no attention"):
        files_of("connectome").study("explanation.method=attention")


@pytest.mark.parametrize("method", METHODS)
@torch.no_grad()
def test_a_cases_explanation_does_not_depend_on_its_company(method, files_of):
    files = files_of("connectome")
    study = files.study("model.kind=gat")
    network, graphs = random_network(study), cases_of(files, study, 2)
    together = signed_attribution(network, graphs, torch.ones(2, 1), method)
    alone = signed_attribution(network, list(each_case(graphs))[1], torch.ones(1, 1), method)
    assert together.regions.abs().max() > 0
    torch.testing.assert_close(together.regions[1:], alone.regions, atol=1e-4, rtol=1e-3)
