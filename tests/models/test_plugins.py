import json
import sys
import tomllib

import pytest
import torch
from safetensors.torch import load, save_file

from gnnmed.agreement import PROTOCOL, parse_agreement
from gnnmed.chunks import load_chunk
from gnnmed.errors import InputError
from gnnmed.models.base import architectures
from gnnmed.network import Network
from gnnmed.privacy.gradients import patient_gradients
from gnnmed.registry import plugins_in
from gnnmed.storage.model_file import FORMAT, SavedModel, load_model, model_bytes
from gnnmed.study import load_study
from gnnmed_client.mechanism import installed, mechanism
from gnnmed_sim.consortium import Consortium
from scenarios.connectomes import write_connectomes
from support import ROOT, command

EXAMPLE = ROOT / "examples/plugin"

HOARDER = """
import torch
from torch_geometric.nn import GCNConv, Linear, global_mean_pool

class Hoarder(torch.nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.conv = GCNConv(-1, 4, cached=True)
        self.norm, self.late = torch.nn.BatchNorm1d(4), torch.nn.BatchNorm1d(4)
        self.table = torch.nn.Embedding(12, 4, max_norm=0.1)
        self.last, self.seen = Linear(-1, num_classes), []

    def forward(self, data):
        self.seen.append(data.x.mean())
        data.x.mul_(2)
        x = self.norm(self.conv(data.x, data.edge_index)) + self.table(data.x.argmax(1))
        x = self.late(global_mean_pool((x + sum(self.seen)).relu(), data.batch))
        return self.last(x).log_softmax(1)

class Tutorial(torch.nn.Module):
    draws = []

    def __init__(self, num_features, num_classes):
        super().__init__()
        torch.manual_seed(12345)
        self.conv = GCNConv(num_features, num_classes)

    def forward(self, x, edge_index):
        self.draws.append(float(torch.rand(())))
        return self.conv(x, edge_index)

class Tied(torch.nn.Module):
    def __init__(self, num_features, num_classes):
        super().__init__()
        self.first, self.last = GCNConv(num_features, 4), GCNConv(4, num_classes)
        self.repeated = torch.nn.ModuleList([GCNConv(4, 4)] * 2)

    def forward(self, x, edge_index):
        for layer in (self.first, *self.repeated):
            x = layer(x, edge_index).tanh()
        return self.last(x, edge_index)

class Narrow(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = GCNConv(5, 2)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)

class Plain: ...
"""


def with_file(files, *settings):
    settings = [*files.settings, *settings]
    return load_study(files.folder / "study.toml", settings=settings, run_files=True)


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    monkeypatch.setattr(architectures, "_plugins", {})


def test_the_example_learns_in_a_private_simulation(tmp_path, monkeypatch):
    write_connectomes(tmp_path / "data", patients=90, points=100, effect=3.0)
    monkeypatch.chdir(EXAMPLE)
    settings = [
        "graph={kind='hubs.py:PositiveTies', regions=12}",
        "model={kind='hubs.py:HubNet', arguments={hidden=24}}",
        "privacy.epsilon=30",
        "split.test=0.3",
        "explanation.group=false",
    ]
    files = [tmp_path / "data" / name for name in ("study.toml", "cohort.toml")]
    options = [word for setting in settings for word in ("--set", setting)]
    status, text = command("sim", "run", *files, "--out", tmp_path, "--seed", 0, *options)
    assert status == 0, text
    assert json.loads((tmp_path / "results.json").read_text())["metrics"]["auc"] > 0.75

    monkeypatch.setattr(architectures, "_plugins", {})
    with pytest.raises(InputError, match="only the simulator runs"):
        load_model(tmp_path / "model.safetensors")


def test_an_installed_plugin_is_found_and_declared(files_of, tmp_path, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    (home := tmp_path / "gnnmed_hubs-1.0.dist-info").mkdir()
    (home / "METADATA").write_text("Name: gnnmed-hubs\nVersion: 1.0\n")
    (home / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n{name} = {value}\n"
            for group, entries in project["entry-points"].items()
            for name, value in entries.items()
        )
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path), str(EXAMPLE)])
    files = files_of("connectome")
    study = files.study("model.kind=hubnet", "graph={kind='positive_ties', regions=12}")
    assert sorted(part.kind for part in plugins_in(study)) == ["hubnet", "positive_ties"]
    assert list(plugins_in(files.study("model.kind=gcn"))) == []
    assert "hubs:HubNet" in command("models")[1]


def test_a_study_that_arrives_never_runs_a_file(files_of, tmp_path):
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    kind, files = f"{tmp_path}/code.py:Model", files_of("connectome")
    study = files.study("graph={kind='connectome', regions=12}").model_dump(mode="json")
    roster = {"one": "a" * 64, "two": "b" * 64}
    text = json.dumps(
        {"protocol": PROTOCOL, "study": study | {"model": {"kind": kind}}, "roster": roster}
    )
    for read in (
        lambda: parse_agreement(text, tmp_path),
        lambda: files.study(f"model.kind={kind}"),
    ):
        with pytest.raises(InputError, match="only the simulator runs"):
            read()
    assert not (tmp_path / "ran").exists()


def test_nothing_passes_from_one_patient_to_the_next(files_of, tmp_path):
    (tmp_path / "code.py").write_text(HOARDER)
    files = files_of("connectome_repeated_scans")
    study = with_file(files, f"model.kind={tmp_path}/code.py:Hoarder")
    network = Network(study).train()
    state = {name: value.clone() for name, value in network.state_dict().items()}
    chunks = [load_chunk([patient], dense=True) for patient in files.patients(study)[:3]]
    pairs = [(chunk, network.prepare(chunk.graphs)) for chunk in chunks]

    def gradient(chunk, graphs):
        pieces = patient_gradients(network, chunk, lambda: network.loss(graphs))
        return torch.cat([piece.flatten() for piece in pieces])

    forwards = [gradient(*pair) for pair in pairs]
    backwards = [gradient(*pair) for pair in reversed(pairs)]
    assert all(map(torch.equal, forwards, reversed(backwards)))
    assert all(found.abs().sum() > 0 for found in forwards)
    torch.testing.assert_close(network.state_dict(), state, rtol=0, atol=0)
    graphs = pairs[1][1]
    assert torch.equal(network.train()(graphs)[0], network.eval()(graphs)[0])


def test_a_model_may_use_one_layer_under_two_names(files_of, tmp_path):
    (tmp_path / "code.py").write_text(HOARDER)
    files = files_of("connectome")
    settings = f"model.kind={tmp_path}/code.py:Tied", "training.steps=1", "explanation.group=false"
    study = with_file(files, *settings)
    with Consortium(study, files.patients(study), seed=0) as consortium:
        network = consortium.run().network
    stored = load(model_bytes(SavedModel(study, network, {})))
    assert all(stored[name].equal(value) for name, value in network.state_dict().items())


def test_a_model_that_seeds_torch_does_not_make_its_dropout_known(files_of, tmp_path):
    """Known masks go to patients in turn, so one patient fewer would change everyone's."""
    (tmp_path / "code.py").write_text(HOARDER)
    files = files_of("connectome")
    settings = f"model.kind={tmp_path}/code.py:Tutorial", "training.steps=1"
    study = with_file(files, *settings, "explanation.group=false")

    def draws():
        with Consortium(study, files.patients(study)) as consortium:
            study.model.module.draws.clear()
            consortium.run()
        return set(study.model.module.draws)

    one, other = draws(), draws()
    assert one and len(one & other) < len(one) / 2


def test_an_upgrade_of_a_backbone_changes_the_mechanism(files_of, tmp_path):
    (tmp_path / "code.py").write_text(HOARDER)
    backbone = f"model={{kind='label_gcn', backbone={{kind='{tmp_path}/code.py:Tutorial'}}}}"
    assert mechanism(with_file(files_of("table_labels"), backbone)) != installed()


def test_a_study_that_arrives_cannot_name_a_file_by_its_path(files_of, tmp_path):
    study = files_of("connectome").study()
    terms = study.model_dump(mode="json")
    terms["graph"]["atlas"] = str(study.graph.atlas.path)
    text = json.dumps(
        {"protocol": PROTOCOL, "study": terms, "roster": {"one": "a" * 64, "two": "b" * 64}}
    )
    about = {"format": FORMAT, "study": json.dumps(terms), "public": "[]", "sites": "[]"}
    save_file(Network(study).state_dict(), tmp_path / "model", about | {"guarantee": "{}"})
    for read in (lambda: parse_agreement(text, tmp_path), lambda: load_model(tmp_path / "model")):
        with pytest.raises(InputError, match="by its digest"):
            read()


def test_one_of_pygs_own_models_runs_on_sparse_graphs(files_of, tmp_path):
    (tmp_path / "code.py").write_text("from torch_geometric.nn import GraphSAGE")
    sizes = "model.arguments={hidden_channels=4, num_layers=2}"
    files = files_of("volume")
    study = with_file(files, f"model={{kind='{tmp_path}/code.py:GraphSAGE'}}", sizes)
    network = Network(study)
    graphs = network.prepare(load_chunk(files.patients(study)[:1], dense=False).graphs)
    assert network(graphs)[0].shape == (len(graphs.x), study.target.outputs)
    assert network.loss(graphs).isfinite().all()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing.py:Model", "is not in"),
        ("code.py:Absent", 'defines no "Absent"'),
        ("code.py:Plain", "not a subclass"),
        ("code.py:Narrow", "fails on a graph like this study's"),
        ("broken.py:Model", "SyntaxError"),
    ],
)
def test_a_faulty_plugin_is_explained(name, message, files_of, tmp_path):
    (tmp_path / "code.py").write_text(HOARDER)
    (tmp_path / "broken.py").write_text("def (")
    with pytest.raises(InputError, match=message):
        with_file(files_of("connectome"), f"model.kind={tmp_path}/{name}")
