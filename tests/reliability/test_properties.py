"""Seeded properties of the ledger's arithmetic, and of metrics read from histograms."""

import math
import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gnnmed.link.codes import Code, Refusal
from gnnmed.tasks.curves import Curve
from gnnmed.tasks.histograms import bumps, counts_of, quantiles, settled
from gnnmed_client import audit
from gnnmed_client.budget import Budget
from gnnmed_client.ledger import Approval, Charge, Ledger

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)

LIFETIME, PEOPLE = 3, "abc"
tenths = st.integers(1, 20).map(lambda n: Fraction(n, 10))
steps = st.tuples(
    st.sampled_from(["approve"] * 4 + ["release"] * 4 + ["end"] * 2 + ["recover"]),
    st.integers(0, 1),
    tenths,
    st.sets(st.sampled_from(PEOPLE), min_size=1),
)


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except Refusal as refused:
        return refused.code
    return None


@seeded
@given(st.lists(steps, min_size=10, max_size=30), st.booleans())
def test_the_ledger_agrees_with_exact_fractions(history, by_patient):
    ledger = Ledger.create(Path(tempfile.gettempdir(), "ledger"), throwaway=True)
    owed, spent, live, names = {}, {}, set(), ["never approved"] * 2

    def owed_by(person):
        return sum(cost for cost, people in owed.values() if person in people or not by_patient)

    for number, (action, back, amount, people) in enumerate(history, 1):
        study = names[-1 - back]
        if action == "approve":
            study, fits = str(number), all(owed_by(p) + amount <= LIFETIME for p in people)
            cost = Budget(float(amount), float(amount) * 1e-6)
            approval = Approval(study, "", "{}", cost, "", by_patient=by_patient)
            patients = [(person, "", "", 0) for person in people]
            code = refusal(ledger.approve, approval, patients, lifetime=Budget(LIFETIME, 1))
            assert code == (None if fits else Code.OVER_BUDGET)
            if fits:
                owed[study], spent[study] = (amount, people), 0
                live.add(study)
                names.append(study)
        elif action == "release":
            charge = Charge(study, number, bytes([number]), "count", float(amount), 2.0)
            code = refusal(ledger.record, charge, b"first")
            if study not in live:
                assert code == Code.NOT_APPROVED
            elif spent[study] + amount > 2:
                assert code == Code.OVER_BUDGET
            else:
                assert code is None and ledger.record(charge, b"second") == b"first"
                spent[study] += amount
        elif action == "end":
            ledger.end(study)
            if study in live and not spent[study]:
                del owed[study]
            live.discard(study)
        else:
            ledger.recover("a restored backup")
            live.clear()

        spender = ledger.spender(by_patient=by_patient)
        for person in PEOPLE:
            exact = float(owed_by(person))
            assert exact <= LIFETIME
            assert spender(person) == pytest.approx((exact, exact * 1e-6), rel=1e-9, abs=0)
    for study, cost in spent.items():
        assert math.isclose(ledger.costs(study).get("count", 0), cost)
    entries = audit.verify(ledger.lines(), [ledger.head()])
    assert ledger.totals().agrees_with(audit.recompute(entries))


@seeded
@given(st.lists(st.tuples(st.booleans(), st.floats(0, 1)), min_size=1), st.integers(2, 64))
def test_a_histogram_gives_the_metrics_of_its_cases_at_their_bins_centres(cases, bins):
    truth, chances = map(np.array, zip(*cases, strict=True))
    rows = bumps(torch.from_numpy(chances), bins).numpy()
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1)
    counts = counts_of(np.stack([rows[~truth].sum(0), rows[truth].sum(0)]))
    measures = Curve.binned(counts).measures()
    centres = (np.minimum(np.floor(chances * bins), bins - 1) + 0.5) / bins
    assert measures == pytest.approx(Curve.exact(truth, centres).measures(), abs=1e-4)
    assert measures["brier"] == pytest.approx(np.mean((centres - truth) ** 2))
    pairs = np.sign(centres[truth, None] - centres[~truth])
    assert measures["auc"] == (pytest.approx((1 + pairs.mean()) / 2) if pairs.size else None)


@seeded
@given(arrays(float, st.tuples(st.just(2), st.integers(2, 40)), elements=st.floats(-1e6, 1e6)))
def test_however_great_the_noise_a_metric_is_a_share_or_unknown(counts):
    curve = Curve.binned(counts)
    assert all(value is None or 0 <= value <= 1 for value in curve.measures().values())
    for rate in curve.roc():
        assert (np.diff(rate) >= 0).all() and rate[0] == 0 and rate[-1] <= 1
    sound = settled(counts)
    assert (sound >= 0).all()
    np.testing.assert_allclose(sound.sum(1), counts.sum(1).clip(0), atol=1e-6)
    np.testing.assert_allclose(settled(sound), sound, atol=1e-6)
    cuts = quantiles(counts[0], np.linspace(0, 1, 11))
    assert (np.diff(cuts) >= 0).all() and cuts[0] >= 0 and cuts[-1] <= 1
