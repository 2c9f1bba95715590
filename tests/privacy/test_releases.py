"""Whole releases, through the Flower apps and every site's door."""

import logging

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from gnnmed.chunks import load_chunk
from gnnmed.network import Network
from gnnmed.queries.count import Count
from gnnmed.queries.gradient import Gradient
from gnnmed_server.federation import Federation
from gnnmed_sim.consortium import Consortium
from scenarios.connectomes import write_connectomes
from support import Files, noiseless_door, random_network


def gradient_total(study, patients, **options):
    with Consortium(study, patients, seed=0, **options) as consortium:
        federation = Federation(consortium.grid, consortium.agreement)
        query = Gradient(study, random_network(study))
        arguments = {name: torch.zeros(shape) for name, shape in query.arguments.items()}
        total = federation.ask(query, clip=0.3, fraction=0.25, arguments=arguments)
        door = next(iter(consortium.doors.values()))
        return total, door.ledger.costs(consortium.agreement.digest)[query.name]


@pytest.mark.parametrize(
    ("setting", "in_total"),
    [("privacy.tolerate=1", 5 / 4), ("privacy.tolerate=3", 5 / 2), ("privacy.noise=site", 5)],
)
def test_the_noise_has_the_variance_that_the_ledger_paid_for(files_of, setting, in_total):
    files = files_of("connectome")
    study = files.study(setting, "model.kind=gcn", "model.hidden=200")
    patients, empty = files.patients(study), ["no patients", "none either"]
    noised, cost = gradient_total(study, patients, sites=empty)
    exact, _ = gradient_total(study, patients, sites=empty, door=noiseless_door)
    variance = 0.3**2 / cost * in_total
    assert len(noised.values) > 40_000
    assert float((noised.values - exact.values).var()) == pytest.approx(variance, rel=0.025)
    assert noised.noise**2 == pytest.approx(variance)


@pytest.mark.parametrize("kind", ["smooth", "gcn"])
def test_with_privacy_off_federated_training_is_pooled_training(files_of, kind):
    files = files_of("connectome_repeated_scans")
    recipe = ["optimiser=sgd", "momentum=0", "weight_decay=0", "learning_rate=0.01"]
    settings = ["privacy.noise=off", f"model.kind={kind}", *(f"training.{r}" for r in recipe)]
    patients = files.patients(files.study(*settings))

    def federated(steps):
        with Consortium(files.study(*settings, f"training.steps={steps}"), patients, seed=0) as run:
            return run.run().network

    pooled, study = federated(1), files.study(*settings)
    start = parameters_to_vector(pooled.parameters()).detach()
    chunk = load_chunk([p for p in patients if study.split.part(p.id) == "train"], dense=True)
    graphs, optimiser = pooled.prepare(chunk.graphs), torch.optim.SGD(pooled.parameters(), 0.01)
    for _ in range(5):
        optimiser.zero_grad()
        chunk.mean(pooled.loss(graphs)).mean().backward()
        optimiser.step()
    expected = parameters_to_vector(pooled.parameters()) - start
    found = parameters_to_vector(federated(6).parameters()) - start
    assert (found - expected).norm() < 1e-3 * expected.norm()


def test_a_patient_who_fails_counts_for_nothing_and_only_the_site_hears(files_of, caplog):
    files = files_of("connectome")
    study = files.study()
    patients = files.patients(study)
    lost = next(patient for patient in patients if study.split.part(patient.id) == "train")
    rest = [patient for patient in patients if patient is not lost]
    expected, _ = gradient_total(study, rest)
    lost.file.write_bytes(b"damaged")
    with caplog.at_level(logging.WARNING, "gnnmed.site"):
        found, _ = gradient_total(study, patients)
    torch.testing.assert_close(found.values, expected.values, atol=1e-6, rtol=0)
    assert lost.id in caplog.text


def test_sampling_takes_each_patient_at_the_planned_rate(tmp_path, monkeypatch):
    write_connectomes(tmp_path, patients=100)
    files = Files(tmp_path)
    study = files.study("privacy.noise=off", "training.sampling=0.25", "training.steps=40")
    taken, vectors = [], Gradient.vectors
    monkeypatch.setattr(
        Gradient,
        "vectors",
        lambda q, chunk, a: taken.extend(chunk.patients) or vectors(q, chunk, a),
    )
    with Consortium(study, files.patients(study), seed=0) as consortium:
        total = Federation(consortium.grid, consortium.agreement).ask(Count(study, Network(study)))
    with Consortium(study, files.patients(study), seed=0) as consortium:
        consortium.run()
    trained = round(float(total.values))
    assert len(set(taken)) == trained
    assert len(taken) / 40 / trained == pytest.approx(0.25, abs=0.03)
