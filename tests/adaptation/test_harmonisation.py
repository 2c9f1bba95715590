from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from neuroCombat import neuroCombat

from adaptation_support import OFF, rewritten
from gnnmed.adaptation.figures import anchored, kept
from gnnmed.adaptation.local import adapted, each_site
from gnnmed.chunks import load_chunk
from gnnmed.errors import InputError
from gnnmed.network import Network
from gnnmed.patients import by_site
from gnnmed.predictions import predict
from gnnmed.storage.model_file import SavedModel, guarantee, load_model, save_model
from gnnmed_sim.consortium import Consortium
from gnnmed_sim.faults import Faults
from gnnmed_sim.folds import all_predictions, run_fold, run_folds
from support import RecordingGrid

NONE = ("adaptation.profile=0", "adaptation.local=none")


def harmonised(network, patients):
    """Each patient's features on their own scale, site after site."""
    rows = [
        network.inputs(load_chunk(own, dense=True).graphs).x * network.spread + network.centre
        for own in each_site(network, patients)
    ]
    return torch.cat(rows)


def held_out_auc(study, patients):
    predictions = all_predictions(run_folds(study, patients, "sites", seed=0))
    return study.target.metrics(predictions)["auc"]


@pytest.mark.parametrize("covariates", [[], ["age", "sex"]])
def test_combat_without_noise_equals_neurocombat(covariates, cohort, tmp_path):
    files, patients = cohort(1.0)

    def confound(patient, tensors):
        number = int(patient.site[-1])
        tensors["variables"][:, 0] = tensors["variables"][:, 0] / 2 + 8 * number
        tensors["x"] += (tensors["variables"][0, 0] / 50) * (1 - torch.eye(16))
        tensors["x"] *= 0.7 + number / 10

    patients = rewritten(patients, tmp_path, confound)
    settings = ("adaptation.features=combat", f"adaptation.covariates={covariates}")
    study = files.study("privacy.noise=off", "training.steps=1", *settings)
    network = run_fold(study, patients, seed=0).outcome.network
    sites = by_site([p for p in patients if study.part(p.id, p.site) == "train"])
    trained = [patient for own in sites.values() for patient in own]

    graphs, (rows, columns) = load_chunk(trained, dense=True).graphs, torch.triu_indices(16, 16, 1)
    table = pd.DataFrame(graphs.variables.numpy(), columns=["age", "sex"])
    table["site"] = [patient.site for patient in trained]
    raw = graphs.x[:, rows, columns].double().numpy()
    expected = neuroCombat(
        raw.T,
        table,
        "site",
        categorical_cols=covariates[1:],
        continuous_cols=covariates[:1],
    )["data"].T
    assert np.abs(expected - raw).mean() > 0.1
    np.testing.assert_allclose(harmonised(network, trained)[:, rows, columns], expected, atol=1e-3)


def test_the_label_as_a_covariate_keeps_a_sicker_site_sicker(cohort):
    files, patients = cohort()
    sick = {p.id for p in patients if p.stacked()["y"]}
    moved = [
        replace(p, site="ward" if p.id in sick and at % 4 else f"clinic{at % 2}")
        for at, p in enumerate(patients)
    ]

    def mean_risk_on_the_ward(*settings):
        study = files.study(*OFF, "adaptation.features=combat", *settings)
        return run_fold(study, moved, seed=0).predictions.query("site == 'ward'")["p_case"].mean()

    assert (
        mean_risk_on_the_ward('adaptation.covariates=["diagnosis"]') > mean_risk_on_the_ward() + 0.1
    )


def test_no_prediction_reads_the_label(cohort, tmp_path):
    files, patients = cohort(1.0)
    settings = ("adaptation.features=combat", 'adaptation.covariates=["diagnosis", "age"]')
    study = files.study(*OFF, *settings, "adaptation.labels=true", 'consortium.test_only=["site5"]')

    def flip(patient, tensors):
        if study.part(patient.id, patient.site) == "test":
            tensors["y"].zero_()

    one, other = (
        run_fold(study, each, seed=0) for each in (patients, rewritten(patients, tmp_path, flip))
    )
    assert one.predictions["p_case"].tolist() == other.predictions["p_case"].tolist()
    assert one.predictions["label"].tolist() != other.predictions["label"].tolist()


def test_adaptation_wins_back_a_scanner_effect_at_unseen_sites(cohort):
    (files, clean), (shifted_files, shifted) = cohort(), cohort(1.0)
    best = held_out_auc(files.study(*OFF, *NONE), clean)
    worst = held_out_auc(shifted_files.study(*OFF, *NONE), shifted)
    assert best - worst > 0.1
    for settings in ([], ["adaptation.features=combat"]):
        found = held_out_auc(shifted_files.study(*OFF, *settings), shifted)
        assert found - worst > 0.5 * (best - worst)


def test_the_default_leaves_sites_alone_where_their_case_mix_differs(cohort):
    files, patients = cohort(1.0)
    skewed = [
        p for at, p in enumerate(patients) if at % 4 == 0 or p.stacked()["y"] == int(p.site[-1]) % 2
    ]
    study = files.study(*OFF, 'consortium.test_only=["site5"]')
    for each, moved in ((patients, True), (skewed, False)):
        network = adapted(run_fold(study, each, seed=0).outcome.network, each)
        assert ("shift" in network.site.known["site5"]) == moved


@pytest.mark.parametrize(("patients", "kept_share"), [(20, 0.0), (20_000, 1.0)])
def test_a_site_mean_counts_only_as_far_as_it_stands_above_its_noise(patients, kept_share, cohort):
    study = cohort()[0].study("adaptation.features=mean")
    harmoniser, random = Network(study).site.harmoniser, torch.Generator().manual_seed(0)
    pattern = torch.randn(16, 1, generator=random)
    truth = 0.3 * pattern @ pattern.T
    rows = torch.cat([truth.flatten() / 16, torch.tensor([0.1])])[None]
    total = patients * torch.cat([piece.flatten() for piece in anchored(rows)])
    total += 6 * torch.randn(len(total), generator=random)
    shift = harmoniser.correction({"site_means": kept(total, 6.0)})["shift"]
    assert (shift - kept_share * truth).norm() < 0.1 * truth.norm()


def test_the_model_file_predicts_as_the_sites_did(cohort, tmp_path):
    files, patients = cohort(1.0)
    study = files.study(*OFF, "adaptation.features=combat", "adaptation.labels=true")
    fold = run_fold(study, patients, seed=0)
    save_model(tmp_path / "model", SavedModel(study, fold.outcome.network, guarantee(study)))
    network = load_model(tmp_path / "model").network
    tested = [p for p in patients if study.part(p.id, p.site) == "test"]
    rows = predict(network, tested)
    assert rows["patient"].tolist() == [patient.id for patient in tested]
    np.testing.assert_allclose(rows["p_case"], fold.predictions["p_case"], atol=1e-6)
    assert fold.outcome.released["auc"] == pytest.approx(
        study.target.metrics(rows)["auc"], abs=0.01
    )

    strangers = [replace(p, site="elsewhere") for p in by_site(patients)["site1"]]
    known = predict(network, by_site(patients)["site1"])["p_case"]
    assert (predict(network, strangers)["p_case"] - known).abs().mean() < 0.1
    assert (predict(network, strangers[:9])["p_case"] - known[:9]).abs().mean() > 0.02


def test_the_saved_model_holds_nothing_exact(cohort):
    files, patients = cohort(1.0)
    study = files.study("adaptation.local=all", 'consortium.test_only=["site5"]')
    known = run_fold(study, patients, seed=0).outcome.network.site.known
    assert known == {f"site{number}": {} for number in range(1, 5)}


def test_sites_forget_a_figure_whose_round_was_lost(cohort):
    files, patients = cohort(1.0)

    class Garbling(RecordingGrid):
        def deliver(self, message):
            reply = super().deliver(message)
            if "site_means" in message.content["gnnmed"]["header"]:
                record = reply.content["gnnmed"]
                record["body"] = record["body"][:-1] + b"\x01"
            return reply

    study = files.study(*OFF, "adaptation.features=mean")
    with Consortium(study, patients, seed=0, grid=Garbling) as consortium:
        outcome = consortium.run()
    plain = run_fold(files.study(*OFF), patients, seed=0).outcome
    assert "site_means" in outcome.released["lost_rounds"][0]
    torch.testing.assert_close(outcome.network.model.state_dict(), plain.network.model.state_dict())


def test_absent_sites_do_not_stop_harmonisation(cohort):
    files, patients = cohort(1.0)
    study = files.study("adaptation.features=combat", 'adaptation.covariates=["age"]')
    fold = run_fold(study, patients, seed=0, faults=Faults(absent=0.25))
    assert len(set(fold.outcome.released["rounds_by_site"].values())) > 1
    assert fold.predictions["p_case"].notna().all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["adaptation.features=combat", "graph.scaling=none"], "graph.scaling"),
        (["adaptation.features=combat", 'adaptation.covariates=["agee"]'], 'Did you mean "age"'),
        (['adaptation.covariates=["age"]'], "needs adaptation.features"),
        (["adaptation.states=node_adversarial"], "no node states"),
        (["adaptation.labels=true", "target.weights=balanced"], "unweighted classes"),
        (["split.test=0"], "test_only"),
    ],
)
def test_methods_that_are_refused(settings, message, cohort):
    with pytest.raises(InputError, match=message):
        cohort()[0].study(*settings)
