"""Sparse layers beside PyG's, clusters, and whether each model learns its task."""

import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from deployed import over_the_link
from gnnmed.clusters import sample_clusters
from gnnmed.errors import InputError
from gnnmed.graphs.base import Layout
from gnnmed.layers import products
from gnnmed.layers.rectified import rectified
from gnnmed.layers.sparse import operator
from gnnmed.layers.sparse_attention import SparseAttention
from gnnmed.models.sparse import SparseGCN, SparseSAGE, with_operator
from gnnmed.predictions import predict
from gnnmed.storage.model_file import load_model
from gnnmed_sim.folds import run_fold
from gnnmed_sim.simulation import baseline_study
from scenarios import anatomy, volumes
from support import Files, random_network

# Directed, with one node that nothing reaches.
EDGES = torch.tensor([[0, 1, 2, 3, 4, 4, 5], [1, 2, 0, 0, 0, 3, 4]])


def same_values_and_slopes(ours, theirs):
    x = torch.randn(6, 3, requires_grad=True)
    found, expected = ours(x), theirs(x)
    torch.testing.assert_close(found, expected)
    slope = torch.randn_like(found)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, slope) for y in (found, expected)))


@pytest.mark.parametrize("kind", [SparseGCN, SparseSAGE])
def test_convolutions_equal_pygs(kind):
    torch.manual_seed(0)
    model = kind(Layout(None, 3, per_node=True), [4, 5], 2, 0.0)
    stock = []
    for layer in model.layers:
        sizes, weights = (layer.in_features // model.copies, layer.out_features), layer.weight
        if kind is SparseGCN:
            stock.append(GCNConv(*sizes))
            stock[-1].load_state_dict({"lin.weight": weights, "bias": layer.bias})
        else:
            stock.append(SAGEConv(*sizes))
            own, near = weights.chunk(2, dim=1)
            state = {"lin_r.weight": own, "lin_l.weight": near, "lin_l.bias": layer.bias}
            stock[-1].load_state_dict(state)
    same_values_and_slopes(
        lambda x: model.states(model.prepare(Data(x=x, edge_index=EDGES))),
        lambda x: stock[1](stock[0](x, EDGES).relu(), EDGES).relu(),
    )


@pytest.mark.parametrize("onednn", sorted({False, torch.backends.mkldnn.is_available()}))
@pytest.mark.parametrize("nodes", [32, 141])
@pytest.mark.parametrize("hops", [0, 2])
def test_a_rectified_layer_with_all_its_gradients(hops, nodes, onednn, monkeypatch):
    monkeypatch.setattr(products, "_WIDE", onednn)
    monkeypatch.setattr(products, "_LEAST_WORK", 0)
    torch.manual_seed(0)
    mean = operator(torch.randint(nodes, (2, 3 * nodes)), nodes, loops=False)
    x, weight, bias = inputs = [
        torch.randn(s, requires_grad=True) for s in [(nodes, 3), (16, 6), 16]
    ]
    own, near = weight.chunk(2, dim=1)
    found = rectified(x, own, bias, near if hops else None, [mean] * hops)
    expected = (x @ own.T + bias + (mean @ (mean @ x) @ near.T if hops else 0)).relu()
    torch.testing.assert_close(found, expected)
    slope = torch.randn_like(found)
    slopes = [torch.autograd.grad(y, inputs, slope, retain_graph=True) for y in (found, expected)]
    torch.testing.assert_close(*slopes, rtol=1e-4, atol=1e-5)


def test_attention_equals_pygs():
    torch.manual_seed(0)
    ours, theirs = SparseAttention(3, 4, 2), GATConv(3, 4, 2)
    target, source = ours.ends[None].unbind(2)
    state = {"lin.weight": ours.project.weight, "att_dst": target, "att_src": source}
    theirs.load_state_dict({**state, "bias": ours.bias})
    edges = operator(EDGES, 6, loops=True)
    same_values_and_slopes(lambda x: ours(x, edges), lambda x: theirs(x, EDGES))
    assert ours(1e4 * torch.randn(6, 3), edges).isfinite().all()


def test_clusters_follow_the_weights_and_cover_the_graph():
    def chain(nodes):
        index = torch.arange(nodes)
        edges = torch.stack([index[1:], index[:-1]])
        return Data(x=index[:, None].float(), pos=torch.rand(nodes, 2), edge_index=edges)

    torch.manual_seed(0)
    graphs = with_operator(Batch.from_data_list([chain(10), chain(128)]), loops=True)
    parts = [sample_clusters(graphs, 32, [torch.tensor(step)]) for step in [*range(60), 0]]
    assert torch.equal(parts[0].x, parts[-1].x) and not torch.equal(parts[0].x, parts[1].x)
    for part in parts:
        assert part.ptr.tolist() == [0, 10, 42] and part.batch.bincount().tolist() == [10, 32]
        torch.testing.assert_close(part.operator @ torch.ones(42, 1), torch.ones(42, 1))
    assert len(torch.cat([part.x[10:] for part in parts]).unique()) == 128


def pictures(folder):
    volumes.write_pictures(folder, graph='nodes = "grid"', shape=(28, 24))


def parcels(folder):
    anatomy.write_surfaces(folder, anatomy.PARCELLATION, "icosphere = 2", level=2)


def outlines(folder):
    anatomy.outline(folder)


LESSONS = {
    "unet": (pictures, ["model.kind=unet"], "dice", 0.8),
    "clusters": (pictures, ["training.cluster=64", "model.hidden=12"], "dice", 0.8),
    "adversary": (pictures, ["adaptation.states=node_adversarial", "model.hidden=12"], "dice", 0.8),
    "spherical_unet": (parcels, ["model.kind=spherical_unet"], "dice", 0.9),
    "tree": (anatomy.write_trees, ["model.hidden=12"], "dice", 0.9),
    "contour": (outlines, ["target.points=16"], "dice", 0.75),
    "mesh_pool": (anatomy.surface_on_a_sphere, ["model.kind=mesh_pool"], "accuracy", 0.99),
    "views": (anatomy.patches, [], "accuracy", 0.99),
}


@pytest.mark.parametrize("name", LESSONS)
def test_it_learns(name, tmp_path):
    write, settings, metric, least = LESSONS[name]
    write(tmp_path)
    files = Files(tmp_path, ("privacy.noise=off", "training.steps=30", "split.test=0.3"))
    study = files.study(*settings)
    fold = run_fold(study, files.patients(study), seed=0)
    assert study.target.metrics(fold.predictions)[metric] > least


@pytest.mark.parametrize("kind", ["residual", "gcn", "gat", "sage", "spherical_unet"])
def test_without_edges_no_node_hears_another(kind, tmp_path):
    parcels(tmp_path)
    study = Files(tmp_path).study(f"model.kind={kind}")
    graphs = Batch.from_data_list(Files(tmp_path).patients(study)[0].graphs())
    graphs.x.requires_grad_()
    heard = []
    for network in map(random_network, (study, baseline_study(study))):
        outputs, _ = network(network.prepare(graphs))
        heard.append(int(torch.autograd.grad(outputs[5].sum(), graphs.x)[0].any(1).sum()))
    assert heard[0] > 6 and heard[1] == 1


@pytest.mark.parametrize(
    ("scenario", "setting", "words"),
    [
        ("volume", "model.kind=unet", "grid"),
        ("volume", "model.kind=spherical_unet", "icosphere"),
        ("volume", "model.kind=mesh_pool", "whole graph"),
        ("volume", 'target={kind="reconstruction"}', "diffusion"),
        ("connectome", 'target={kind="segmentation", classes=["a", "b"]}', "a volume"),
        ("surface_in_clusters", "target.refine=true", "volumes and pictures"),
    ],
)
def test_parts_that_do_not_fit_are_refused(scenario, setting, words, files_of):
    with pytest.raises(InputError, match=words):
        files_of(scenario).study(setting)


def test_a_segmentation_study_over_the_link(tmp_path):
    volumes.write_volumes(tmp_path, (14, 12, 10))
    settings = ["privacy.epsilon=100", "training.steps=25", "training.learning_rate=0.02"]
    study, cohort = tmp_path / "study.toml", tmp_path / "cohort.toml"
    policy = {"largest_epsilon": 100, "lifetime_epsilon": 100}
    results = over_the_link(tmp_path / "link", study, cohort, settings=settings, **policy)
    assert "dice" in results["released"]
    model = load_model(tmp_path / "link/out/model.safetensors")
    assert model.guarantee["private"]
    assert predict(model.network, Files(tmp_path).patients(model.study))["dice"].mean() > 0.3
