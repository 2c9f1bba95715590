"""What a site refuses, and what it keeps on disk, with the coordinator in the same process."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from flwr.app import Message
from safetensors.torch import save

from gnnmed.agreement import Agreement
from gnnmed.chunks import load_chunk
from gnnmed.link.codec import body_of, pack
from gnnmed.link.codes import Code, Refusal
from gnnmed.link.protocol import Terms
from gnnmed.network import Network
from gnnmed.plan import Plan
from gnnmed.privacy import ring
from gnnmed.public_file import keep_public_file, public_files
from gnnmed.queries.count import Count
from gnnmed.queries.gradient import Gradient
from gnnmed_client import approval, audit
from gnnmed_client.budget import Budget
from gnnmed_client.door import Door
from gnnmed_client.ledger import Approval, Ledger
from gnnmed_client.site import Site
from gnnmed_sim.consortium import Consortium
from support import NoNoise, RecordingGrid, noiseless_door

SITES = ("site1", "site2", "site3")


@pytest.fixture(scope="module")
def small(files_of):
    study = files_of("connectome").study("training.steps=3")
    return study, files_of("connectome").patients(study)


@pytest.fixture
def run(small):
    with Consortium(*small) as consortium:
        yield consortium


def first(run):
    return run.doors[min(run.doors)]


def ask(run, tensors=None, node=None, **changes):
    """A site's reply to a request for a tenth of the count, or the code of its refusal."""
    study = run.agreement.study
    terms = {"study": run.agreement.digest, "round": 1, "query": "count", "sites": SITES}
    terms |= {"clip": 1.0, "cost": Plan(study)["count"].budget / 10} | changes
    torch.manual_seed(0)
    tensors = save(Network(study).state_dict()) if tensors is None else tensors
    message = Message(
        pack(Terms.model_construct(**terms), tensors), node or min(run.doors), "query.release"
    )
    (reply,) = run.grid.send_and_receive([message])
    try:
        return body_of(reply)
    except Refusal as refusal:
        assert reply.error.reason == ""
        return refusal.code


def releases(run):
    return [entry for entry in first(run).ledger.entries() if entry["event"] == "released"]


def assert_logged(run, code):
    last = first(run).ledger.entries()[-1]
    assert (last["event"], last["code"], last["why"]) == ("refused", code.name, str(Refusal(code)))


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"study": "0" * 64}, Code.NOT_APPROVED),
        ({"query": "census"}, Code.OUTSIDE_PLAN),
        ({"query": "names"}, Code.OUTSIDE_PLAN),
        ({"cost": 0.0}, Code.OUTSIDE_PLAN),
        ({"cost": 1.0}, Code.OVER_BUDGET),
        ({"sites": ("site1",)}, Code.BELOW_QUORUM),
        ({"sites": ("site2", "site3")}, Code.BAD_ROSTER),
        ({"sites": ("site1", "site1")}, Code.BAD_ROSTER),
        ({"sites": (*SITES, "invented")}, Code.BAD_ROSTER),
        ({"clip": math.nan}, Code.MALFORMED),
        ({"clip": 1e9}, Code.MALFORMED),
        ({"sites": ("x" * (1 << 20),)}, Code.MALFORMED),
        ({"tensors": b"no tensors"}, Code.MALFORMED),
    ],
)
def test_a_refusal_is_logged_and_costs_nothing(run, changes, code):
    assert ask(run, **changes) == code
    assert_logged(run, code)
    assert not releases(run)


@pytest.mark.parametrize(
    "spoil",
    [lambda t: t * math.nan, lambda t: t + math.inf, lambda t: t[1:], lambda t: t.repeat(9, 1)],
)
def test_spoilt_weights_are_refused(run, spoil):
    state = Network(run.agreement.study).state_dict()
    assert ask(run, save(state | {"centre": spoil(state["centre"])})) == Code.MALFORMED


def test_a_round_has_one_reply(run):
    reply = ask(run)
    assert ask(run) == reply and len(releases(run)) == 1
    assert ask(run, sites=SITES[:2]) == Code.REPLAYED
    assert_logged(run, Code.REPLAYED)
    assert ask(run, round=2) != reply
    assert ask(run) == Code.REPLAYED


def test_the_allowance_runs_out(run):
    assert all(isinstance(ask(run, round=number), bytes) for number in range(1, 11))
    assert ask(run, round=11) == Code.OVER_BUDGET


def test_a_repeated_refusal_is_logged_once(run):
    for _ in range(5):
        ask(run, study="0" * 64)
    assert [entry["event"] for entry in first(run).ledger.entries()] == ["approved", "refused"]


def test_an_ended_or_expired_approval_sends_nothing(run):
    ask(run)
    first(run).ledger.end(run.agreement.digest)
    assert ask(run) == ask(run, round=2) == Code.NOT_APPROVED
    other = max(run.doors)
    run.doors[other].ledger.rows("UPDATE studies SET expires = ?", time.time())
    assert ask(run, node=other) == Code.NOT_APPROVED


def test_a_full_disk_sends_nothing(run):
    ledger = first(run).ledger
    ledger.rows(f"PRAGMA max_page_count = {ledger.value('PRAGMA page_count')}")
    study = run.agreement.study
    centre = {"query": "centre", "cost": Plan(study)["centre"].budget / 100}
    replies = [ask(run, round=number, **centre) for number in range(1, 30)]
    assert replies[-1] == Code.FAILED
    assert sum(isinstance(reply, bytes) for reply in replies) == len(releases(run))
    ledger.rows("PRAGMA max_page_count = 100000")
    assert isinstance(ask(run, round=29, **centre), bytes)


def test_an_upgrade_stops_the_study_until_it_is_approved_again(run, monkeypatch):
    door, digest = first(run), run.agreement.digest
    monkeypatch.setattr(approval, "mechanism", lambda study: "newer")
    assert ask(run) == Code.CHANGED
    assert_logged(run, Code.CHANGED)
    door.ledger.approve_again(digest, "newer", "someone", "E-1")
    assert isinstance(ask(run), bytes)
    assert door.ledger.reserved().epsilon == 3


def test_after_a_withdrawal_the_sums_are_those_of_a_cohort_without_the_patient(small):
    study, patients = small
    gone = next(p for p in patients if p.site == "site1" and study.part(p.id, p.site) == "train")

    def sent(patients, withdraw=False):
        with Consortium(study, patients, seed=0, door=noiseless_door, grid=RecordingGrid) as run:
            if withdraw:
                first(run).require_ready(run.agreement.digest)
                first(run).ledger.withdraw([gone.id])
            run.run()
        return [body_of(reply) for _, reply in run.grid.exchanges]

    never_held = sent([patient for patient in patients if patient != gone])
    assert sent(patients, withdraw=True) == never_held != sent(patients)


def test_a_withdrawal_while_a_reply_is_computed_is_not_in_it(small):
    study, patients = small
    training = [p.id for p in patients if study.part(p.id, p.site) == "train"]
    gone = next(p.id for p in patients if p.site == "site1" and p.id in training)

    class Interrupted(Door):
        def _sum(self, *arguments):
            total = super()._sum(*arguments)
            if self.site == "site1" and not self.ledger.has_withdrawn(gone):
                self.ledger.withdraw([gone])
            return total

    with Consortium(
        study, patients, door=lambda *a, random: Interrupted(*a, random=NoNoise())
    ) as run:
        words = sum(np.frombuffer(ask(run, node=node), "<u8") for node in run.doors)
    assert round(float(ring.decode(words, clip=1))) == len(training) - 1


def reserve(ledger, name, epsilon, ids=("a",), lifetime=Budget(5, 1), **more):  # noqa: B008
    terms = Approval(name, name, "{}", Budget(epsilon, 1e-6), "", **more)
    try:
        ledger.approve(terms, [(i, "site", "file", 0) for i in ids], lifetime=lifetime)
    except Refusal:
        return False
    return True


def test_studies_that_race_for_the_last_of_a_budget_cannot_overspend_it(tmp_path):
    Ledger.create(tmp_path / "ledger")
    ledgers = [Ledger(tmp_path / "ledger") for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda at: reserve(ledgers[at], f"study{at}", 3), range(8)))
    assert sum(won) == 1 and ledgers[0].reserved().epsilon == 3


def test_only_a_study_that_released_nothing_is_refunded(run):
    ask(run)
    for door in run.doors.values():
        door.ledger.end(run.agreement.digest)
        assert door.ledger.totals().agrees_with(audit.recompute(door.ledger.entries()))
    assert [door.ledger.reserved().epsilon for door in run.doors.values()] == [3, 0, 0]


@pytest.mark.parametrize(
    ("before", "after", "other"),
    [("0050279", "50279", "502790"), ("row:9#12e3456789", "row:8#12e3456789", "row:9#12e3456788")],
)
def test_a_budget_and_a_withdrawal_follow_a_patient_into_a_new_export(
    tmp_path, before, after, other
):
    ledger = Ledger.create(tmp_path / "ledger")
    assert reserve(ledger, "first", 3, [before], by_patient=True)
    assert not reserve(ledger, "second", 3, [after], by_patient=True)
    assert ledger.spender(by_patient=True)(before, after).epsilon == 3
    ledger.withdraw([before])
    assert ledger.has_withdrawn(after) and not ledger.has_withdrawn(other)
    ledger.withdraw(["07", "7"])


def test_each_patient_may_have_a_budget_of_their_own(tmp_path):
    ledger = Ledger.create(tmp_path / "ledger")
    assert reserve(ledger, "before ids were declared the same", 1, ["x"])
    assert reserve(ledger, "autism", 3, ["a", "b"], by_patient=True)
    assert reserve(ledger, "epilepsy", 3, ["c"], by_patient=True)
    assert not reserve(ledger, "both", 3, ["b", "new"], by_patient=True)
    assert not reserve(ledger, "more than anyone has", 4.5, ["new"], by_patient=True)
    assert reserve(ledger, "newcomers", 4, ["new"], by_patient=True)
    assert not reserve(ledger, "one budget again", 0.1, ["other"])


def test_weights_that_magnify_rounding_cannot_pass_the_clip_at_a_real_site(files_of, tmp_path):
    """Every logit is nothing but rounding, which in a batch depends on a patient's place."""
    study = files_of("connectome").study("model.kind=linear", "privacy.noise=site")
    patients = [
        p for p in files_of("connectome").patients(study) if study.part(p.id, "") == "train"
    ]

    def opened(name, held):
        site = Site.create(tmp_path / name, "site1", tmp_path / "anchors")
        agreement = Agreement(study=study, roster={"site1": site.mask_key})
        for file in public_files(study):
            keep_public_file(site.public, file.name, file.path.read_bytes())
        approval.approve(site.ledger, agreement, held, lifetime=Budget(math.inf, 1))
        return site.door(), agreement.digest

    def total(door, digest, seed):
        own, random = door._study(digest), torch.Generator().manual_seed(seed)
        own.network.centre.fill_(-1e12)
        x = own.network.prepare(load_chunk(patients[:1], dense=True).graphs).x[0].double()
        weights = torch.randn(len(x), generator=random, dtype=torch.float64)
        next(own.network.parameters()).data[0] = 1e10 * (weights - x * (weights @ x) / (x @ x))
        return door._sum(own, Gradient(study, own.network), own.plan["gradient"].claim, {}, 0.01)

    sites = [opened(f"without{at}", patients[at:]) for at in range(5)]
    for seed in range(20):
        totals = torch.stack([total(*site, seed) for site in sites])
        assert totals.diff(dim=0).norm(dim=1).max() <= 0.01


def test_no_patients_dropout_depends_on_who_came_before(small):
    """Torch keeps 32 bits of a seed. Whoever tried them all could tell if its draws had shifted."""
    draws = []

    class Drawing(Count):
        def vectors(self, chunk, arguments):
            draws.append((torch.initial_seed(), float(torch.rand(()))))
            return super().vectors(chunk, arguments)

    with Consortium(*small, door=partial(Door, batches=False)) as run:
        study = first(run)._study(run.agreement.digest)
        query = Drawing(run.agreement.study, study.network)
        first(run)._sum(study, query, study.plan["count"].claim, {}, 1.0)
    assert len({seed for seed, _ in draws}) == len(draws) > 1
    for seed, drawn in draws:
        assert drawn == float(torch.rand((), generator=torch.Generator().manual_seed(seed)))
