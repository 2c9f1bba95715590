"""The coordinator's side of a round, when sites fail or it does."""

import itertools

import pytest
import torch
from flwr.app import Message

from gnnmed.errors import StudyError
from gnnmed.link.codec import body_of, header_of, pack, refuse
from gnnmed.link.codes import Code
from gnnmed.link.protocol import Presence, Terms
from gnnmed_server.attendance import Watch
from gnnmed_server.federation import Federation
from gnnmed_server.journal import Journal
from gnnmed_server.procedure import conduct
from gnnmed_sim.consortium import Consortium
from gnnmed_sim.grid import LocalGrid

LAST = 102
"""The node of site3."""


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += 100 * seconds


class Crash(BaseException):
    pass


@pytest.fixture(scope="module")
def small(files_of):
    study = files_of("connectome").study("training.steps=4")
    return study, files_of("connectome").patients(study)


def disturbed(change):
    """A grid whose replies pass through `change(message, reply, round)`. A roll call is round 0."""

    class Grid(LocalGrid):
        def deliver(self, message):
            asks = message.metadata.message_type == "query.release"
            number = header_of(message, Terms).round if asks else 0
            return change(message, super().deliver(message), number)

    return Grid


def conducted(run, journal=None, **watch):
    federation = Federation(
        run.grid, run.agreement, journal=journal, watch=Watch(clock=Clock(), **watch)
    )
    return conduct(federation, seed=0)


def outcome(small, change, **watch):
    with Consortium(*small, seed=0, grid=disturbed(change)) as run:
        return conducted(run, **watch)


def from_last(message):
    return message.metadata.dst_node_id == LAST


def test_a_coordinator_that_crashes_in_every_round_ends_with_the_same_model(small, tmp_path):
    calm = outcome(small, lambda message, reply, number: reply)
    calls = itertools.count(1)

    def crash(message, reply, number):
        if next(calls) % 8 == 0:
            raise Crash
        return reply

    crashes = 0
    with Consortium(*small, seed=0, grid=disturbed(crash)) as run:
        while True:
            try:
                resumed = conducted(run, Journal(tmp_path))
                break
            except Crash:
                crashes += 1
    assert crashes >= calm.released["rounds"] - 2 and resumed.released == calm.released
    torch.testing.assert_close(
        resumed.network.state_dict(), calm.network.state_dict(), rtol=0, atol=0
    )


def test_a_journal_of_another_course_is_not_resumed(small, tmp_path):
    with Consortium(*small) as run:
        conducted(run, Journal(tmp_path))
        (tmp_path / "000003.total").replace(tmp_path / "000001.total")
        with pytest.raises(StudyError, match="cannot be resumed"):
            conducted(run, Journal(tmp_path))


def test_any_one_round_may_be_lost(small):
    rounds = outcome(small, lambda message, reply, number: reply).released["rounds"]
    for lost in range(1, rounds + 1):
        released = outcome(
            small,
            lambda m, reply, number, lost=lost: None if from_last(m) and number == lost else reply,
        ).released
        (why,) = released["lost_rounds"]
        assert f"Round {lost} " in why and "site3: no reply" in why
        assert released["rounds_by_site"]["site3"] == released["rounds"] - 1


@pytest.mark.parametrize(
    "answer",
    [
        lambda message, reply: refuse(message, Code.OVER_BUDGET),
        lambda message, reply: Message(pack(body=body_of(reply) * 1000), reply_to=message),
        lambda message, reply: Message(pack(body=body_of(reply)[1:]), reply_to=message),
    ],
)
def test_a_site_that_refuses_or_sends_a_misshapen_reply_is_left_out(small, answer):
    released = outcome(
        small, lambda m, reply, number: answer(m, reply) if from_last(m) and number else reply
    ).released
    (why,) = released["lost_rounds"]
    assert "site3: refused round 1" in why
    assert released["rounds_by_site"]["site3"] == 0 < released["rounds_by_site"]["site1"]


def test_a_reply_of_garbage_loses_its_round(small):
    def garble(message, reply, number):
        if from_last(message) and number == 5:
            return Message(pack(body=b"\xff" * len(body_of(reply))), reply_to=message)
        return reply

    (why,) = outcome(small, garble).released["lost_rounds"]
    assert "the masks did not cancel" in why


def test_without_a_quorum_a_study_waits_and_says_why(small):
    reasons = []

    def away(message, reply, number):
        if len(reasons) > 50 or message.metadata.dst_node_id == 100:
            return reply
        return None if from_last(message) else refuse(message, Code.NOT_APPROVED)

    with pytest.raises(StudyError, match="the quorum is 2"):
        outcome(small, away)
    assert not outcome(small, away, patient=True, waiting=reasons.append).released["lost_rounds"]
    assert "Sites ready: 1;" in reasons[0] and "site3: not connected" in reasons[0]


def test_a_node_cannot_take_the_name_of_another(small):
    def claim(message, reply, number):
        if from_last(message) and not number:
            return Message(pack(Presence(site="site1")), reply_to=message)
        return reply

    class Named(disturbed(claim)):
        def site_of(self, node):
            return f"site{node - 99}"

    with Consortium(*small, grid=Named) as run:
        released = conducted(run).released
    assert not released["lost_rounds"] and released["rounds_by_site"]["site3"] == 0
    with pytest.raises(StudyError, match="two nodes claim its name"):
        outcome(small, claim)


def test_a_site_may_come_back_as_another_node_within_a_round(small):
    class Moving(LocalGrid):
        def deliver(self, message):
            if from_last(message) and message.metadata.message_type == "query.release":
                self._nodes = [100, 101, 555]
                return None
            return super().deliver(message)

    with Consortium(*small, grid=Moving) as run:
        run.doors[555] = run.doors[LAST]
        released = conducted(run).released
    assert released["rounds_by_site"]["site3"] == released["rounds"]
