"""Population models: the graph's arithmetic, the prototypes, and what the edges are worth."""

import numpy as np
import pytest
import torch
from torch_geometric.nn import ChebConv
from torch_geometric.utils import dense_to_sparse

from gnnmed.chunks import load_chunk
from gnnmed.errors import InputError
from gnnmed.layers.population import Pair, chebyshev
from gnnmed.neighbours import meet
from gnnmed.predictions import predict
from gnnmed_sim.consortium import Consortium
from gnnmed_sim.folds import run_fold
from support import Files, noiseless_door, random_network

KINDS = ["population_gcn", "inception_gcn", "ev_gcn", "bootstrap_gcn"]
STUDY = """name = "assays"
target = { column = "ill", classes = ["no", "yes"] }
graph = { kind = "table", leave_out = ["assay"] }
model = { kind = "population_gcn", links = ["assay"] }
privacy.epsilon = 8
split.test = 0.3
training.steps = 20
evaluation.by_site = false
explanation.group = false
[variables]
marker = { range = [-12, 12] }
assay = { categories = ["a", "b", "c"] }
"""


@pytest.fixture(scope="module")
def assays(tmp_path_factory):
    """A marker of illness, which each assay reads with its own large offset."""
    folder, random = tmp_path_factory.mktemp("assays"), np.random.default_rng(0)
    ill, assay = random.integers(2, size=450), random.integers(3, size=450)
    marker = 2.5 * ill + random.normal(size=450) + np.array([-6, -1, 4])[assay]
    rows = [f"{n},{n % 3},{ill[n]},{'abc'[assay[n]]},{marker[n]:.4f}" for n in range(450)]
    (folder / "t.csv").write_text("\n".join(["id,site,ill,assay,marker", *rows]))
    (folder / "cohort.toml").write_text('table = "t.csv"\npatient = "id"\nsite = "site"')
    (folder / "study.toml").write_text(STUDY)
    files = Files(folder)
    return files, files.patients(files.study())


def auc(assays, *settings):
    files, patients = assays
    study = files.study(*settings)
    return study.target.metrics(run_fold(study, patients, seed=0).predictions)["auc"]


@pytest.fixture(scope="module")
def without_edges(assays):
    return auc(assays, "model.edges=false", "privacy.noise=off")


def test_cases_get_their_nodes_states_under_pygs_chebyshev_filter():
    torch.manual_seed(0)
    x, adj = torch.randn(7, 3), torch.rand(7, 7).fill_diagonal_(0)
    adj = adj + adj.T
    stock = ChebConv(3, 2, K=4, normalization="rw", bias=False)
    index, weight = dense_to_sparse(adj)
    # PyG divides by the degree of an edge's source, so its filter is the transpose of ours.
    degree = adj.sum(1, keepdim=True)
    expected = stock(x * degree, index, weight, lambda_max=torch.tensor(2.0)) / degree
    terms = chebyshev(Pair(x[:2], x), Pair(adj[:2], adj), order=3)
    weights = torch.cat([layer.weight for layer in stock.lins], dim=1)
    torch.testing.assert_close(terms.bank @ weights.T, expected)
    torch.testing.assert_close(terms.cases, terms.bank[:2])


@pytest.mark.parametrize(
    "settings",
    [
        *([f"model.kind={kind}"] for kind in KINDS),
        ["privacy.noise=off"],
    ],
    ids=str,
)
def test_a_population_model_gains_from_its_edges(assays, without_edges, settings):
    with_edges = auc(assays, *settings)
    assert with_edges > 0.85
    assert with_edges > without_edges + 0.15


def test_prototypes_send_the_message_that_the_whole_population_would(assays):
    files, patients = assays
    study = files.study(
        "training.steps=1",
        "model.similarity=false",
        "privacy.noise=off",
        "model.neighbours=prototypes",
    )
    with Consortium(study, patients, seed=0, door=noiseless_door) as run:
        network = run.run().network
    trained = [p for p in patients if study.part(p.id, p.site) == "train"]
    graphs = network.prepare(load_chunk(trained, dense=True).graphs)
    same = (graphs.phenotypes == graphs.phenotypes.T).float()
    x = Pair(graphs.x, network.model.bank.nodes.x)
    message = chebyshev(x, network.model.edges(graphs), order=1).cases[:, graphs.x.shape[1] :]
    torch.testing.assert_close(
        -message, same @ graphs.x / same.sum(1, keepdim=True), atol=1e-3, rtol=0
    )


def test_with_privacy_off_patients_are_joined_to_each_other(assays):
    files, patients = assays
    private, exact = (random_network(files.study(f"privacy.noise={n}")) for n in ("shared", "off"))
    own = [patient for patient in patients if patient.site == "0"]

    def first(network, company):
        return predict(network, own[:1] + company)["p_yes"][0]

    assert first(private, own[1:20]) == pytest.approx(first(private, own[20:40]), abs=1e-6)
    assert abs(first(exact, own[1:20]) - first(exact, own[20:40])) > 1e-4
    saved = {name: value.clone() for name, value in exact.state_dict().items()}
    meet(exact, own)
    torch.testing.assert_close(dict(exact.state_dict()), saved)


def test_the_exact_graph_is_refused_under_privacy(assays):
    with pytest.raises(InputError, match=r'needs privacy\.noise = "off"'):
        assays[0].study("model.neighbours=patients")


def test_dropped_edges_give_epistemic_uncertainty(assays):
    files, patients = assays
    study = files.study("model.kind=ev_gcn", "training.steps=10")
    assert run_fold(study, patients[:300], seed=0).predictions["epistemic"].mean() > 1e-4


def test_bootstrapped_members_have_different_graphs_and_one_bank(assays):
    network = random_network(assays[0].study("model.kind=bootstrap_gcn"))
    first, second, _ = network.model.members
    assert first.bank is second.bank
    assert first.kept.mean() == pytest.approx(0.7, abs=0.06)
    assert not torch.equal(first.kept, second.kept)
