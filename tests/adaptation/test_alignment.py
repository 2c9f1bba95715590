"""Terms that make the model's states alike, label shift, and sites that lack labels."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from adaptation_support import OFF, rewritten
from gnnmed.adaptation.local import adapted
from gnnmed.adaptation.states import linear_inputs
from gnnmed.adaptation.summaries import class_shares
from gnnmed.chunks import load_chunk
from gnnmed.patients import by_site
from gnnmed.predictions import predict
from gnnmed.privacy.clipping import clipped_sum
from gnnmed.privacy.gradients import patient_gradients
from gnnmed_sim.consortium import Consortium
from gnnmed_sim.folds import run_fold
from scenarios.tables import write_table
from support import auc, random_network


def gradient(network, value):
    found = torch.autograd.grad(value, list(network.parameters()), materialize_grads=True)
    return parameters_to_vector(found)


@pytest.mark.parametrize("kind", ["mmd", "coral"])
def test_patients_own_terms_add_up_to_the_gradient_of_the_distance(kind, cohort):
    files, patients = cohort(1.0)
    study = files.study("model.kind=gcn", f"adaptation.states={kind}", "adaptation.weight=1")
    network = random_network(study).train()
    graphs = network.prepare(load_chunk(by_site(patients)["site1"], dense=True).graphs)
    graphs.labelled = torch.zeros_like(graphs.labelled)
    with linear_inputs(network.model) as seen:
        outputs, _ = network(graphs)
    gap = network.site.aligner.moments(graphs, outputs, seen).mean(0) - 0.01
    expected = gradient(network, gap.square().sum())
    network.site.use("site1", {"gap": gap.detach()})
    assert expected.norm() > 0
    torch.testing.assert_close(gradient(network, network.loss(graphs).mean()), expected)


@pytest.mark.parametrize("kind", ["adversarial", "node_adversarial"])
def test_the_adversary_descends_what_the_model_ascends(kind, cohort):
    files, patients = cohort(1.0)
    network = random_network(files.study("model.kind=gcn", f"adaptation.states={kind}")).train()
    network.site.use("site1", {})
    chunk = load_chunk(patients[:8], dense=True)
    graphs = network.prepare(chunk.graphs)
    graphs.labelled = torch.zeros_like(graphs.labelled)
    vectors = patient_gradients(network, chunk, lambda: network.loss(graphs))
    total, _ = clipped_sum(vectors, clip=1000, patients=8)
    torch.testing.assert_close(total.float(), gradient(network, network.loss(graphs).sum()))

    def change(part):
        moved = copy.deepcopy(network)
        moved.loss(graphs).sum().backward()
        torch.optim.SGD(moved.get_submodule(part).parameters(), 0.05).step()
        return (moved.loss(graphs).sum() - network.loss(graphs).sum()).item()

    assert change("site") < 0 < change("model")


@pytest.mark.parametrize("kind", ["mmd", "coral", "adversarial"])
def test_sites_without_labels_draw_the_model_towards_themselves(kind, cohort, tmp_path):
    files, patients = cohort(1.0)

    def hide(patient, tensors):
        tensors["labelled"] &= patient.site in ("site1", "site2")

    patients = rewritten(patients, tmp_path, hide)

    def between_sites(*settings):
        fold = run_fold(files.study(*OFF, *settings), patients, seed=0)
        rows = predict(fold.outcome.network, patients)
        assert auc(fold) > 0.7
        return rows.groupby("site")["p_case"].mean().var() / rows["p_case"].var()

    assert between_sites(f"adaptation.states={kind}") < 0.75 * between_sites()


def test_a_label_that_one_site_never_annotates_is_learnt_from_the_others(files_of, tmp_path):
    write_table(tmp_path, "labels", patients=300)
    files = replace(files_of("table_labels"), folder=tmp_path)
    study = files.study(*OFF)
    patients = files.patients(study)
    rows = predict(run_fold(study, patients, seed=0).outcome.network, by_site(patients)["site0"])
    assert rows["label"].str.contains("?rare", regex=False).all()
    answers = torch.cat([patient.stacked()["y"] for patient in patients])
    rare = answers[:, study.target.labels.index("rare")]
    assert rows["p_rare"].mean() == pytest.approx(float(rare[rare >= 0].float().mean()), abs=0.03)
    assert rows["p_rare"].corr(rows["p_ill"], method="spearman") > 0.5


def test_label_shift_is_learnt_at_sites_that_train_and_estimated_at_one_that_does_not(cohort):
    files, patients = cohort()
    mostly = {"site1": 1, "site2": 0, "site5": 1}
    skewed = [
        p
        for at, p in enumerate(patients)
        if at % 4 == 0 or p.site not in mostly or p.stacked()["y"] == mostly[p.site]
    ]
    study = files.study(*OFF, "adaptation.labels=true", 'consortium.test_only=["site5"]')
    site = adapted(run_fold(study, skewed, seed=0).outcome.network, skewed).site
    for name in ("site1", "site2", "site3", "site5"):
        share = torch.cat([p.stacked()["y"] for p in by_site(skewed)[name]]).float().mean()
        found = class_shares(site.priors.typical)[1].logit() + site.known[name]["offset"]
        assert float(found.sigmoid()) == pytest.approx(float(share), abs=0.12)


@pytest.mark.parametrize(
    "name",
    [
        "skeleton",
        "volume",
        "eeg",
        "two_atlases",
        "table_labels",
        "table_regression",
        "table_survival",
    ],
)
@pytest.mark.parametrize("states", ["coral", "adversarial"])
def test_every_layout_and_task_can_be_adapted(name, states, files_of, caplog):
    files = files_of(name)
    settings = ("privacy.noise=off", "training.steps=2", "graph.scaling=centre", "split.test=0.1")
    covariates = [*files.study().variables, *files.study().target.columns][-2:]
    study = files.study(
        *settings,
        "adaptation.features=combat",
        f"adaptation.covariates={covariates}",
        f"adaptation.states={states}",
    )
    patients = files.patients(study)
    with Consortium(study, patients, seed=0) as consortium:
        outcome = consortium.run()
    assert "contributes nothing" not in caplog.text
    assert any("scale" in correction for correction in outcome.network.site.known.values())
    strangers = [replace(patient, site="elsewhere") for patient in patients]
    network = adapted(outcome.network, strangers)
    assert network.site.known["elsewhere"]["scale"].isfinite().all()
    assert len(predict(network, strangers))
