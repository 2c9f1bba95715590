"""Real processes that are killed, run out of disk, or go back in time."""

import resource
import shutil

import pytest
import torch
from safetensors.torch import load_file

from crashes import Tapped, kill_at_random
from deployed import COORDINATOR, deployed, over_the_link, until
from gnnmed_client.site import Site
from gnnmed_server.coordinator import Coordinator
from support import ROOT, command, real_data

LONG = ["--set", "training.steps=5000", "--set", "consortium.quorum=3"]


@pytest.fixture
def tapped(data, tmp_path):
    with deployed(tmp_path, data / "study.toml", data / "cohort.toml", kind=Tapped) as federation:
        yield federation


def waits_for(run, digest, words):
    until(lambda: (s := run.status(digest))["state"] == "waiting" and words in s["detail"], 60)


def test_abide_at_four_sites_gives_the_simulators_weights(tmp_path):
    data, example = real_data("abide"), ROOT / "examples/abide"
    study, cohort = example / "study.toml", example / "cohort.toml"
    settings = ["privacy.noise=off", "training.steps=10"]
    over_the_link(
        tmp_path, study, cohort, data=data, settings=settings, sites=4, allow_no_noise=True
    )
    options = [word for setting in settings for word in ("--set", setting)]
    assert (
        command("sim", "run", study, cohort, "--data", data, "--out", tmp_path / "sim", *options)[0]
        == 0
    )
    real, simulated = (load_file(tmp_path / name / "model.safetensors") for name in ("out", "sim"))
    weights = [name for name in real if name.startswith("model.") or name == "centre"]
    assert any(real[name].any() for name in weights if "weight" in name)
    for name in weights:
        torch.testing.assert_close(real[name], simulated[name], rtol=1e-4, atol=1e-5)


def test_a_study_survives_kills(tmp_path):
    outcome = kill_at_random(tmp_path, kills=5, seed=0)
    assert not outcome["lost_rounds"] and set(outcome["rounds_by_site"].values()) == {
        outcome["rounds"]
    }


def test_two_studies_run_side_by_side_on_their_own_rosters(run):
    run.start(*run.sites)
    rosters = [["site1", "site2"], ["site2", "site3"]]
    digests = [
        run.submit(run.study, *(w for s in sites for w in ("--site", s))) for sites in rosters
    ]
    for digest, sites in zip(digests, rosters, strict=True):
        run.approve(digest, sites)
    for digest in digests:
        run.finish(digest)
    assert [run.ask(site, "budget")["reserved"]["epsilon"] for site in run.sites] == [3, 6, 3]


def test_a_full_disk_a_withdrawn_patient_and_a_withdrawn_approval_mid_study(tapped, data):
    run = tapped
    run.start(*run.sites)
    digest = run.submit(data / "study.toml", *LONG)
    run.approve(digest)
    until(lambda: run.status(digest)["round"] > 5)
    pid, unlimited = run.processes["site1"].pid, resource.RLIM_INFINITY
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, unlimited))
    waits_for(run, digest, "site1")
    held = run.status(digest)["round"]
    assert run.ask("site1", "verify")["releases"] in (held - 1, held)
    assert run.attempt(COORDINATOR, "health")[0] == 1
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    until(lambda: run.status(digest)["round"] > held + 3)
    run.check("site1")

    assert run.ask("site3", "withdraw", "p00003")["studies"][0]["releases_made"] > held
    held = run.status(digest)["round"]
    until(lambda: run.status(digest)["round"] > held + 3)
    assert len(list(run.home("site3").glob("studies/*/records/*"))) == 11
    assert "lost" not in run.events()

    assert "stays spent" in run.do("site2", "reject", digest)
    sent = run.ask("site2", "verify")["releases"]
    waits_for(run, digest, "the quorum is 3. site2: ")
    assert run.attempt(COORDINATOR, "report", digest, "--out", run.folder / "out")[0] == 2
    run.do(COORDINATOR, "cancel", digest)
    assert run.attempt(COORDINATOR, "status", digest, "--wait")[0] == 1
    assert run.ask("site2", "verify")["releases"] == sent
    until(lambda: Site(run.home("site1")).ledger.state(digest) == "ended", 30)


@pytest.mark.parametrize("witness", ["the coordinator", "the anchor"])
def test_a_folder_that_is_rolled_back_releases_nothing(tapped, data, witness):
    run, home = tapped, tapped.home("site1")
    digest = run.submit(data / "study.toml", *LONG)
    shutil.copytree(home, run.folder / "before approval")
    run.approve(digest)
    shutil.copytree(home, run.folder / "copy")
    run.start(*run.sites)
    until(lambda: run.status(digest)["round"] > 5)
    run.kill("site1")
    sent = run.noted("site1", "sent")

    def roll_back(copy):
        shutil.rmtree(home)
        shutil.copytree(run.folder / copy, home)
        if witness == "the coordinator":
            shutil.rmtree(run.folder / "anchors")
        else:
            Coordinator(run.home(COORDINATOR)).register.lodge("site1", "")

    until(lambda: not run.status(digest)["roster"][0]["connected"])
    roll_back("copy")
    run.start("site1")
    waits_for(run, digest, "the study is not approved")
    assert run.noted("site1", "sent") == sent
    assert "rolled back" in (run.folder / "site1.log").read_text()
    assert run.ask("site1", "budget")["reserved"]["epsilon"] == 3

    run.kill("site1")
    until(lambda: not run.status(digest)["roster"][0]["connected"])
    roll_back("before approval")
    status, output = run.attempt("site1", "approve", digest, "--ethics", "E", "--yes")
    assert status == 2 and "not made for this ledger" in output
    assert run.ask("site1", "budget")["reserved"]["epsilon"] == 3


def test_a_site_that_lost_everything_still_owes_what_it_spent(run):
    run.start(*run.sites)
    digest = run.submit(run.study, "--census", 2)
    run.approve(digest)
    run.finish(digest)
    (run.home("site1") / "ledger.sqlite").unlink()
    assert "The ledger is missing" in run.attempt("site1", "budget")[1]
    run.kill("site1")
    shutil.rmtree(run.home("site1"))
    run.do("site1", "init", "site1", "--anchors", run.folder / "new anchors")
    run.do(COORDINATOR, "invite", "site1", "--replace", "--out", run.folder / "again")
    run.do("site1", "join", run.folder / "again")
    assert run.ask("site1", "budget")["reserved"] == {"epsilon": 2, "delta": 1e-5}
