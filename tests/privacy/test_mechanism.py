"""Clipping, noise, the ring and the masks, each by itself."""

import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.sparse.csgraph import connected_components

from gnnmed.agreement import MOST_SITES
from gnnmed.privacy import ring
from gnnmed.privacy.clipping import LARGEST_CLIP, SMALLEST_CLIP, Outer, clipped_sum
from gnnmed.privacy.masks import Masker, partners
from gnnmed.privacy.noise import SecretRandom

seeded = settings(derandomize=True, deadline=None, database=None)
clips = st.floats(SMALLEST_CLIP, LARGEST_CLIP)


def rows(width, **bounds):
    return arrays(np.float32, (3, width), elements=st.floats(width=32, **bounds)).map(torch.tensor)


@seeded
@given(rows(4), rows(2), rows(3), clips)
def test_no_values_take_a_patient_past_the_clip(plain, left, right, clip):
    for at in range(3):
        one = slice(at, at + 1)
        total, _ = clipped_sum([plain[one], Outer(left[one], right[one])], clip=clip, patients=1)
        assert total.norm() <= clip


@pytest.mark.parametrize("narrow_first", [True, False])
def test_a_vast_vector_is_not_scaled_by_a_weight_that_rounds_up(narrow_first):
    """The least float32 is 1.4e-45, and half of that rounds up to it."""
    for value in torch.logspace(-3, 8, 200):
        factors = torch.tensor([[3e38]]), value.expand(1, 64)
        piece = Outer(*factors if narrow_first else reversed(factors))
        assert clipped_sum([piece], clip=SMALLEST_CLIP, patients=1)[0].norm() <= SMALLEST_CLIP


def test_rounding_does_not_take_a_long_vector_past_the_clip():
    vector = torch.full((1, 8_000_000), 2.4e-4)  # Each square is lost when it is added to one.
    vector[0, :64] = 1
    assert clipped_sum([vector], clip=1, patients=1)[0].norm() <= 1


@seeded
@given(*(rows(width, min_value=-100, max_value=100) for width in (4, 2, 3)), clips)
def test_clipping_is_the_textbook_formula(plain, left, right, clip):
    vectors = torch.cat([plain, (left[:, :, None] * right[:, None]).flatten(1)], dim=1).double()
    expected = (vectors / (vectors.norm(dim=1, keepdim=True) / clip).clamp(min=1)).sum(0)
    total, _ = clipped_sum([plain, Outer(left, right)], clip=clip, patients=3)
    assert (total - expected).norm() <= 3.1e-3 * clip


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_vector_that_is_not_finite_counts_for_nothing(bad):
    left, right = torch.tensor([[0.5], [bad]]), torch.ones(2, 1)
    total, finite = clipped_sum([torch.ones(2, 1), Outer(left, right)], clip=10, patients=2)
    assert total.tolist() == [1, 0.5]
    assert finite.tolist() == [True, False]


def test_rows_that_are_not_patients_are_refused():
    with pytest.raises(ValueError, match="5 vectors for 2 patients"):
        clipped_sum([torch.ones(5, 3)], clip=1, patients=2)


def test_noise_is_standard_normal_and_independent():
    noise = SecretRandom(bytes(32)).normal(200_001).numpy()
    assert noise.dtype == np.float64
    assert stats.kstest(noise, "norm").pvalue > 0.001
    for lag in (1, 100_001):  # Box–Muller's pairs lie half the vector apart.
        assert abs(np.corrcoef(noise[lag:] ** 2, noise[:-lag] ** 2)[0, 1]) < 0.015


def test_noise_is_box_muller_to_the_last_digits():
    radius, angle = SecretRandom(bytes(32)).uniform(40_000).view(2, -1)
    pairs = torch.polar((-2 * radius.log()).sqrt(), 2 * torch.pi * angle)
    found = SecretRandom(bytes(32)).normal(40_000)
    torch.testing.assert_close(found, torch.cat([pairs.real, pairs.imag]), rtol=0, atol=1e-14)


def test_noise_ignores_the_libraries_seeds():
    def draw():
        torch.manual_seed(0)
        np.random.seed(0)
        return SecretRandom().normal(4)

    assert not torch.equal(draw(), draw())


@seeded
@given(arrays(np.float64, (5, 3), elements=st.floats(-1e6, 1e6)), clips)
def test_the_ring_adds_to_within_its_step(values, clip):
    values = torch.tensor(values) * clip
    words = sum(ring.encode(row, clip=clip, sites=MOST_SITES) for row in values)
    assert (ring.decode(words, clip=clip) - values.sum(0)).abs().max() <= 2e-8 * clip


def test_the_ring_cannot_wrap():
    words = ring.encode(torch.tensor([1e300, -1e300], dtype=torch.float64), clip=1, sites=7)
    high, low = ring.decode(words * np.uint64(7), clip=1)
    assert high == -low > 2e9


def masked(count, size, binding=b"round", tolerate=1):
    keys = [X25519PrivateKey.from_private_bytes(bytes([n]) * 32) for n in range(count)]
    maskers = {f"s{n}": Masker(key) for n, key in enumerate(keys)}
    replies = []
    for site, masker in maskers.items():
        peers = {p: maskers[p].public_key for p in partners(site, list(maskers), tolerate)}
        replies.append(ring.encode(torch.ones(size), clip=1, sites=count))
        masker.apply(replies[-1], peers=peers, binding=binding)
    return replies


@pytest.mark.parametrize(("count", "size"), [(2, 70_000), (5, 1), (33, 9), (34, 9), (60, 9)])
def test_masks_cancel_in_the_total_only(count, size):
    replies = masked(count, size)
    assert ring.decode(sum(replies), clip=1).tolist() == [count] * size
    with pytest.raises(ValueError, match="did not cancel"):
        ring.decode(sum(replies[1:]), clip=1)


def test_one_reply_looks_uniform_and_shares_nothing_with_the_next():
    first, second = masked(3, 70_000)[0], masked(3, 70_000, binding=b"next")[0]
    for words in (first, first - second):
        assert stats.chisquare(np.bincount(words.view(np.uint8))).pvalue > 0.001
        assert len(np.unique(words)) == len(words)


@pytest.mark.parametrize("tolerate", [1, 31, 32, 50])
def test_colluders_cannot_cut_the_honest_sites_in_two(tolerate):
    sites = [f"{n:03}" for n in range(150)]
    links = np.array([np.isin(sites, partners(site, sites, tolerate)) for site in sites])
    assert (links == links.T).all()
    assert links.sum(1).min() > tolerate
    for first in range(tolerate + 1):  # The cheapest cut of a circle is two runs of neighbours.
        honest = np.ones(150, bool)
        honest[:first] = honest[75 : 75 + tolerate - first] = False
        assert connected_components(links[honest][:, honest])[0] == 1
