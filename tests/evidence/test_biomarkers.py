"""The group explanation finds what was planted, and nothing else."""

import numpy as np
import pytest
import torch

from gnnmed.chunks import load_chunk
from gnnmed.explanations.biomarkers import findings
from gnnmed.privacy.clipping import clipped_sum
from gnnmed.queries.base import Total
from gnnmed.queries.saliency import Balance, EdgeSupport, RegionSupport
from gnnmed.report.readings import biomarkers


def total_of(query, chunk, arguments):
    with torch.no_grad():
        vectors = query.vectors(chunk, arguments)
    return Total(clipped_sum(vectors, clip=1, patients=len(chunk.patients))[0], 0.0, (), {})


def found_in(chunk, study, network):
    balance, support = Balance(study, network), RegionSupport(study, network)
    arguments = {"balance": balance.read(total_of(balance, chunk, {})).float()}
    return findings([support.read(total_of(support, chunk, arguments))])["found"]


def test_the_planted_regions_and_their_edges_are_found(planted, finished):
    simulation, _ = finished
    found = biomarkers(simulation.study, [simulation.folds[0].outcome.released])
    assert {row["index"] for row in found["regions"][:3]} == set(planted.regions)
    assert found["edges"]


@pytest.mark.parametrize("rate", [0.5, 0.1])
def test_nothing_is_found_when_labels_are_unrelated_to_the_graphs(planted, finished, rate):
    """Not even with a model that leans on the planted regions, on cases that all have them."""
    study, network = finished[0].study, finished[0].folds[0].outcome.network
    chunk = load_chunk(planted.built, dense=True)
    assert set(found_in(chunk, study, network)) >= set(planted.regions)
    chunk, alarms = chunk.select(chunk.graphs.y == 1), 0
    for seed in range(20):
        chunk.graphs.y = (
            torch.from_numpy(np.random.default_rng(seed).random(chunk.cases) < rate) * 1
        )
        alarms += bool(found_in(chunk, study, network))
    assert alarms <= 1


def test_noise_alone_finds_nothing():
    random = np.random.default_rng(0)

    def noise():
        sums, squares = 3 * random.normal(size=200), 7 * random.normal(size=200)
        return {"sums": sums, "squares": squares, "noise": 3, "squares_noise": 7}

    assert sum(bool(findings([noise()])["found"]) for _ in range(300)) <= 6


def test_the_sum_over_edges_is_one_vector_a_patient(planted, finished):
    """A study asks for it only once regions are found, which the privacy suite's never are."""
    query = EdgeSupport(finished[0].study, finished[0].folds[0].outcome.network)
    arguments = {"balance": torch.zeros(1), "ends": torch.tensor([-5.0, *range(8), 1e9])}
    people = planted.built[:6]
    each = [total_of(query, load_chunk([one], dense=True), arguments).values for one in people]
    together = total_of(query, load_chunk(people, dense=True), arguments).values
    torch.testing.assert_close(together, sum(each), atol=1e-5, rtol=0)
    assert all(0.8 < values.norm() <= 1 for values in each)
