import numpy as np
import pytest
import torch

from gnnmed.chunks import load_chunk
from gnnmed.errors import InputError
from gnnmed.network import Network
from gnnmed_sim.folds import run_fold
from support import Files

STUDY = """name = "findings"
target = { kind = "labels", labels = ["common", "twin", "apart"] }
graph.kind = "table"
model.kind = "label_gcn"
privacy.epsilon = 8
training.steps = 10
evaluation.by_site = false
explanation.group = false
[variables]
"""


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    """`twin` comes only with `common`, and `apart` only without it."""
    folder, random = tmp_path_factory.mktemp("findings"), np.random.default_rng(0)
    rows = ["id,site,common,twin,apart,x0,x1"]
    for at, (one, other) in enumerate(random.normal(size=(400, 2))):
        labels = [one > 0, one > 0.3, one < 0 and other > 0]
        rows.append(f"{at},{at % 3},{','.join(map(str, labels))},{one:.4f},{other:.4f}")
    (folder / "t.csv").write_text("\n".join(rows))
    (folder / "cohort.toml").write_text('table = "t.csv"\npatient = "id"\nsite = "site"')
    (folder / "study.toml").write_text(STUDY + "x0.range = [-5, 5]\nx1.range = [-5, 5]")
    files = Files(folder)
    return files, files.patients(files.study())


@pytest.mark.parametrize("kind", ["label_gcn", "label_gat"])
def test_a_private_sum_finds_the_labels_that_go_together(findings, kind):
    files, patients = findings
    study = files.study(f"model.kind={kind}")
    fold = run_fold(study, patients, seed=0)
    linked = fold.outcome.network.model.links > 0
    assert linked.tolist() == [[False, True, False], [True, False, False], [False] * 3]
    assert study.target.metrics(fold.predictions)["auc"] > 0.9


def test_declared_pairs_mix_the_backbones_scores_as_the_paper_reweights_them(findings):
    files, patients = findings
    study = files.study('model.pairs=[["common", "twin"]]', "model.backbone.kind=linear")
    network = Network(study)
    torch.nn.init.normal_(network.model.backbone.weigh.weight)
    graphs = network.prepare(load_chunk(patients[:5], dense=True).graphs)
    mixing = torch.tensor([[0.8, 0.2, 0], [0.2, 0.8, 0], [0, 0, 1]])
    torch.testing.assert_close(network.model(graphs), network.model.backbone(graphs) @ mixing.T)


def test_a_label_graph_needs_labels(files_of):
    with pytest.raises(InputError, match=r'needs target\.kind = "labels"'):
        files_of("table_classes").study("model.kind=label_gcn")
