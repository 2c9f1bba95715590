"""Folds in processes of their own."""

import os
import signal
import sys
import time
from functools import partial
from multiprocessing import get_context

import pandas as pd
import psutil
import pytest
import torch

from gnnmed.errors import InputError
from gnnmed_sim import folds, pool
from gnnmed_sim.faults import NO_FAULTS
from gnnmed_sim.processes import until
from support import first_fit

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(), reason="Nothing is forked here."
)


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(pool, "_WORKING_BYTES", 1)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.ones(1 << 20).exp()  # The threads exist before the fork.
    yield
    torch.set_num_threads(threads)


def run_all(*tasks, holds=0):
    return pool.run_all(tasks, "Working", holds=holds)


@pytest.mark.parametrize(
    "settings",
    [["adaptation.features=combat", "model.kind=gcn"], ["model.kind=fusion"]],
    ids=["harmonised", "views"],
)
def test_folds_apart_are_those_of_one_process(files_of, monkeypatch, settings):
    files, study = first_fit(files_of, "training.steps=2", *settings)
    run, ran = partial(folds.run_folds, study, files.patients(study), 2, seed=0), []
    plain = folds.run_fold
    monkeypatch.setattr(folds, "run_fold", lambda *a, **k: ran.append(1) or plain(*a, **k))
    apart = run()
    assert not ran
    torch.set_num_threads(1)
    for one, other in zip(apart, run(), strict=True):
        pd.testing.assert_frame_equal(one.predictions, other.predictions, atol=1e-4)
        for part in (lambda network: network.state_dict(), lambda network: network.site.known):
            found, expected = (part(fold.outcome.network) for fold in (one, other))
            torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert len(ran) == 2


def test_forked_runs_of_one_fold_have_their_own_noise(files_of):
    study = files_of("connectome").study("training.steps=2")
    patients = files_of("connectome").patients(study)
    runs = folds.run_studies([study] * 2, patients, 2, seed=None, faults=NO_FAULTS)
    runs += folds.run_studies([study], patients, 2, seed=None, faults=NO_FAULTS)
    assert len({float(run[0].outcome.network.centre.sum()) for run in runs}) == 3


def test_nothing_is_forked_without_the_memory_for_it():
    assert run_all(os.getpid, os.getpid, holds=1 << 50) == [os.getpid()] * 2


def test_what_a_killed_worker_leaves_is_done_here():
    def fragile(caller=os.getpid()):  # noqa: B008
        if os.getpid() != caller:
            os.kill(os.getpid(), signal.SIGKILL)
        return "done"

    assert run_all(lambda: "first", fragile, lambda: "last") == ["first", "done", "last"]


def test_an_error_arrives_whole_and_ends_the_other_workers():
    def fail():
        raise InputError("Too few.", file="a.csv", mend="Add some.")

    before = psutil.Process().children()
    with pytest.raises(InputError, match=r"a\.csv: Too few\. Add some\."):
        run_all(partial(time.sleep, 600), fail)
    assert psutil.Process().children() == before


def test_workers_end_when_their_caller_is_killed(tmp_path):
    def work():
        (tmp_path / f"worker-{os.getpid()}").touch()
        until((tmp_path / "go").exists, 60, 0.01)

    def call():
        pool.tempfile.tempdir = str(tmp_path)
        run_all(work, work)

    (caller := get_context("fork").Process(target=call)).start()
    until(lambda: len(list(tmp_path.glob("worker-*"))) == 2, 60, 0.01)
    workers = psutil.Process(caller.pid).children()
    caller.kill()
    (tmp_path / "go").touch()

    def ended(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(workers) == 2 and until(lambda: all(map(ended, workers)), 60, 0.01)
    caller.join()
