import numpy as np
import pytest
import scipy.linalg
import torch

from gnnmed.graphs.connectivity import MEASURES, correlation, logarithm, partial_correlation
from gnnmed.layers.adjacency import strongest

SERIES = np.random.default_rng(0).normal(size=(50, 6)) @ np.triu(np.ones((6, 6)))


def test_measures_agree_with_their_definitions():
    matrix = correlation(torch.tensor(SERIES))
    shrunk = (np.corrcoef(SERIES.T) + np.eye(6)) / 2
    np.testing.assert_allclose(matrix, np.corrcoef(SERIES.T), atol=1e-6)
    np.testing.assert_allclose(logarithm(matrix), scipy.linalg.logm(shrunk), atol=1e-6)
    given_rest = shrunk[:2, :2] - shrunk[:2, 2:] @ np.linalg.solve(shrunk[2:, 2:], shrunk[2:, :2])
    partial = given_rest[0, 1] / np.sqrt(given_rest[0, 0] * given_rest[1, 1])
    assert float(partial_correlation(matrix)[0, 1]) == pytest.approx(partial, abs=1e-6)


@pytest.mark.parametrize("measure", MEASURES)
def test_a_constant_region_in_a_short_series_is_linked_to_nothing(measure):
    series = torch.tensor(SERIES[:3])
    series[:, 2] = 0.1
    values = MEASURES[measure](correlation(series), series).fill_diagonal_(0)
    assert values.isfinite().all()
    assert values[2].abs().max() < 1e-6 < values[0].abs().max()


@pytest.mark.parametrize("points", [3, 40, 89])
def test_a_short_series_gives_the_same_measures_by_its_shorter_road(points):
    random = np.random.default_rng(1)
    series = torch.tensor(random.normal(size=(points, 120)) + 3 * random.normal(size=(points, 1)))
    shrunk = (np.corrcoef(series.T) + np.eye(120)) / 2
    precision = np.linalg.inv(shrunk)
    partial = -precision / np.sqrt(np.outer(*[precision.diagonal()] * 2))
    for known in (series, None):
        matrix = correlation(series)
        np.testing.assert_allclose(logarithm(matrix, known), scipy.linalg.logm(shrunk), atol=5e-5)
        np.testing.assert_allclose(partial_correlation(matrix, known), partial, atol=5e-5)


def test_a_high_level_does_not_drown_small_changes():
    matrix = correlation(torch.tensor(SERIES * 1e-3 + 1e5))
    np.testing.assert_allclose(matrix, np.corrcoef(SERIES.T), atol=1e-6)


def test_an_edge_stays_if_either_end_wants_it():
    weights = torch.tensor([[0.0, 3, 1], [3, 0, 2], [1, 2, 0]])
    assert strongest(weights, 1).tolist() == [[0, 3, 0], [3, 0, 2], [0, 2, 0]]
