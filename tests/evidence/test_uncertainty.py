"""Conformal sets, the temperature, the flags, ensembles and dropout."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from gnnmed.chunks import Chunk, load_chunk
from gnnmed.errors import InputError
from gnnmed.models.base import architectures
from gnnmed.network import Network
from gnnmed.predictions import predict
from gnnmed.privacy.clipping import clipped_sum
from gnnmed.privacy.gradients import patient_gradients
from gnnmed.queries.base import Total
from gnnmed.queries.calibration import Calibration
from gnnmed.queries.familiarity import Familiarity
from gnnmed.queries.temperature import Temperature
from gnnmed.sections.assessment import Uncertainty
from gnnmed.uncertainty.conformal import exact_threshold
from gnnmed.uncertainty.distance import distance, unfamiliar
from gnnmed_sim.folds import run_fold
from support import first_fit, random_network


class Given(Network):
    """Its outputs are whatever the graphs hold as `x`."""

    def forward(self, graphs):
        return graphs.x, 0.0


def chunk_of(x, y=None):
    graphs = Data(x=x, y=y, labelled=torch.ones(len(x), dtype=torch.bool))
    return Chunk([None] * len(x), graphs, torch.arange(len(x)))


def calibrated(cases, seed, rate=0.0):
    """Logits that are the true log odds."""
    random = torch.Generator().manual_seed(seed)
    logits = rate + 1.5 * torch.randn(cases, 1, generator=random)
    return logits, torch.bernoulli(logits.sigmoid()[:, 0], generator=random).long()


def total_of(query, chunk, noise=0.0, seed=0):
    values = torch.cat([piece.flatten(1) for piece in query.vectors(chunk, {})], dim=1)
    values = (values / values.norm(dim=1, keepdim=True).clamp(min=1)).double().sum(0)
    values += noise * torch.from_numpy(np.random.default_rng(seed).normal(size=query.size))
    return Total(values, noise, (), {})


def coverage(study, threshold, logits, y):
    misfit = study.target.nonconformity(logits, Data(y=y))
    return (misfit <= threshold.expand(2)[y]).float()


@pytest.mark.parametrize(("assurance", "least"), [(0.5, 0.89), (0.9, 0.93)])
def test_sets_keep_their_coverage_through_the_noise(files_of, assurance, least):
    study = files_of("connectome").study(f"uncertainty.assurance={assurance}")
    query, future, cautious, held = Calibration(study, Given(study)), calibrated(5000, 999), [], []
    for seed in range(200):
        chunk = chunk_of(*calibrated(100, seed))
        exact, noised = (query.read(total_of(query, chunk, noise, seed)) for noise in (0.0, 1.7))
        cautious.append(bool(noised >= exact))
        held.append(coverage(study, noised, *future).mean())
    assert least <= np.mean(held) <= least + 0.035
    assert np.mean(cautious) >= assurance - 0.07


def test_classwise_sets_cover_a_rare_class(files_of):
    (logits, y), shares = calibrated(20_000, 1, rate=-2.5), {}
    for classwise in ("false", "true"):
        study = files_of("connectome").study(f"uncertainty.classwise={classwise}")
        query = Calibration(study, Given(study))
        threshold = query.read(total_of(query, chunk_of(*calibrated(5000, 0, rate=-2.5)), 1.7))
        shares[classwise] = float(coverage(study, threshold, logits, y)[y == 1].mean())
    assert shares["false"] < 0.6
    assert shares["true"] == pytest.approx(0.9, abs=0.03)


def test_a_sites_own_threshold_is_the_split_conformal_quantile(files_of):
    files = files_of("connectome")
    study = files.study()
    network, patients = random_network(study), files.patients(study)
    rows = predict(network, patients)
    misfits = np.sort([1 - row[f"p_{row['label']}"] for _, row in rows.iterrows()])
    assert len(misfits) == 12
    assert float(exact_threshold(network, patients, 0.75)) == pytest.approx(misfits[9])  # ⌈.75×13⌉
    assert float(exact_threshold(network, patients, 0.95)) == 1


@pytest.mark.parametrize("too_sure", [0.3, 1.0, 4.0])
def test_the_temperature_undoes_a_wrong_scale(files_of, too_sure):
    study = files_of("connectome").study()
    query, (logits, y) = Temperature(study, Given(study)), calibrated(20_000, 0)
    found = query.read(total_of(query, chunk_of(logits * too_sure, y), 3.0), len(y))
    assert found == pytest.approx(too_sure, rel=0.12)


def test_a_swamped_temperature_stays_near_one(files_of):
    study = files_of("connectome").study()
    query, chunk = Temperature(study, Given(study)), chunk_of(*calibrated(5, 0))
    found = [query.read(total_of(query, chunk, 10.0, seed), 5) for seed in range(40)]
    assert np.abs(np.log(found)).mean() < 0.2


def test_cases_unlike_the_training_patients_are_flagged(files_of):
    study = files_of("connectome").study()
    network, random = Network(study), torch.Generator().manual_seed(0)
    query, usual = Familiarity(study, network), torch.randn(2000, 12, 12, generator=random)

    def flagged(x):
        return unfamiliar(network, distance(network, Data(x=x)))

    network.fences.copy_(query.read(total_of(query, chunk_of(usual[:20]), 14.0)))
    assert flagged(usual[:1] * 2) == [None]
    network.fences.copy_(query.read(total_of(query, chunk_of(usual[:1000]), 14.0)))
    assert np.mean(flagged(usual[1000:])) < 0.01
    assert all(flagged(usual * 2) + flagged(usual / 2) + flagged(usual[:1] * torch.nan))


def test_referral_follows_the_set_or_the_studys_own_rule(files_of):
    files = files_of("connectome")
    patients = files.patients(files.study())

    def rows(*settings):
        network = random_network(files.study(*settings))
        network.threshold.fill_(0.52)
        return predict(network, patients)

    by_set, by_rule = rows(), rows("uncertainty.refer_below=0.53")
    assert by_set["refer"].equals(by_set["set"].str.contains("|", regex=False))
    assert by_rule["refer"].equals((by_rule["p_case"] - 0.5).abs() < 0.03)
    assert by_set["refer"].nunique() == by_rule["refer"].nunique() == 2


@pytest.mark.parametrize("setting", ["uncertainty.ensemble=3", "model.dropout=0.3"])
def test_uncertainty_is_split_and_is_the_same_in_any_company(files_of, setting):
    files = files_of("connectome")
    study = files.study("model.kind=gcn", setting)
    network, patients = random_network(study), files.patients(study)
    rows, alone = predict(network, patients), predict(network, patients[5:6])
    assert (rows["epistemic"] > 1e-4).all()
    np.testing.assert_allclose(rows["aleatoric"] + rows["epistemic"], rows["uncertainty"], 1e-5)
    assert alone["epistemic"][0] == pytest.approx(rows["epistemic"][5], abs=1e-5)
    assert "epistemic" not in predict(random_network(files.study("model.kind=gcn")), patients)


@pytest.mark.parametrize("noise", ["shared", "off"])
def test_an_ensemble_learns_as_one_model_does_on_the_same_budget(planted, noise):
    def fold(size):
        settings = [f"privacy.noise={noise}", "training.steps=8", "explanation.group=false"]
        study = planted.study(*settings, f"uncertainty.ensemble={size}")
        done = run_fold(study, planted.built, seed=0)
        return study.target.metrics(done.predictions)["auc"], done

    (single, one), (together, several) = fold(1), fold(4)
    assert together > single - 0.03 > 0.75
    assert several.epsilon == one.epsilon
    assert several.predictions["epistemic"].mean() > 1e-3


def test_sites_can_size_their_own_sets_in_a_simulation(planted):
    settings = ["split.calibration=0.3", "training.steps=5", "explanation.group=false"]
    rows = [
        run_fold(planted.study(*settings, f"uncertainty.local={local}"), planted.built, seed=0)
        .predictions.set_index("patient")
        .sort_index()
        for local in ("false", "true")
    ]
    np.testing.assert_allclose(rows[0]["p_case"], rows[1]["p_case"], atol=1e-6)
    assert not rows[0]["set"].equals(rows[1]["set"])
    assert planted.study().target.metrics(rows[1])["coverage"] > 0.85


@pytest.mark.parametrize(
    ("scenario", "setting", "said"),
    [
        ("connectome", 'evaluation.subgroups=["sex"]', r"Add \[variables.sex\]"),
        ("subgroups_and_classwise_sets", "evaluation.cuts.age=[60, 40]", "must rise"),
        ("subgroups_and_classwise_sets", "evaluation.cuts.sex=[1]", "not a subgroup that has"),
        ("volume", "uncertainty.classwise=true", "one class for each case"),
    ],
)
def test_settings_that_cannot_work_are_refused(files_of, scenario, setting, said):
    with pytest.raises(InputError, match=said):
        files_of(scenario).study(setting)


@pytest.mark.parametrize("kind", architectures.kinds())
def test_each_member_of_any_ensemble_has_its_own_models_gradient(kind, files_of):
    files, study = first_fit(files_of, f"model.kind={kind}", "uncertainty.ensemble=2")
    ensemble = random_network(study).eval()
    alone = Network(study.model_copy(update={"uncertainty": Uncertainty()})).eval()
    alone.model.load_state_dict(ensemble.model.each[1].state_dict())
    chunk = load_chunk(files.patients(study)[:1], dense=study.layout.dense)

    def gradient(network):
        graphs = network.prepare(chunk.graphs)
        pieces = patient_gradients(network, chunk, lambda: network.loss(graphs))
        return clipped_sum(pieces, clip=1e9, patients=1)[0]

    own = gradient(alone)
    torch.testing.assert_close(gradient(ensemble)[len(own) :], own, atol=1e-4, rtol=1e-3)
