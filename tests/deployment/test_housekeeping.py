"""A site's folder against a coordinator that misleads it, a power cut and the passing of time."""

import os
import time

import pytest

from deployed import COORDINATOR, deployed
from gnnmed.link import dial, wire
from gnnmed_client.runner import Runner
from gnnmed_client.site import Site
from gnnmed_server.coordinator import Coordinator


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    """Shared, so each test minds only its own studies."""
    files, folder = (data / "study.toml", data / "cohort.toml"), tmp_path_factory.mktemp("run")
    with deployed(folder, *files, lifetime_epsilon=50, lifetime_delta=0.1) as federation:
        federation.study = files[0]
        yield federation


def approved(run, *options, site="site1"):
    digest = run.submit(run.study, *options)
    run.approve(digest, [site])
    return digest


def graphs(run, digest):
    return len(list(run.folder.glob(f"site*/studies/{digest}/records/*")))


def test_a_decoy_cannot_take_the_name_of_an_approved_study(run):
    real, _ = approved(run, "--set", "name=a"), run.submit(run.study, "--set", "name=a")
    register = Coordinator(run.home(COORDINATOR)).register
    register.rows("UPDATE studies SET name = 'other' WHERE digest = ?", real)
    run.do("site1", "studies")
    status, output = run.attempt("site1", "reject", "a")
    assert status == 2 and real[:12] in output


def test_an_offer_that_a_power_cut_emptied_is_fetched_again(run):
    digest = approved(run)
    (run.home("site1") / "studies" / digest / "offer.json").write_bytes(b"")
    assert {s["study"]: s["decision"] for s in run.ask("site1", "studies")}[digest] == "approved"


def test_a_model_that_cannot_be_fetched_holds_up_no_other_study(run):
    Coordinator(run.home(COORDINATOR)).register.move(approved(run), "finished")
    approved(run)


def test_a_renewal_cannot_spend_the_budget(run, monkeypatch):
    enrol, digest = dial.Line.enrol, approved(run)
    monkeypatch.setattr(
        dial.Line, "enrol", lambda *call: enrol(*call).model_copy(update={"owed": (99, 0)})
    )
    run.do("site1", "renew")
    ledger = Site(run.home("site1")).ledger
    assert ledger.reserved().epsilon < 50 and ledger.state(digest) == "open"


def test_graphs_do_not_outlive_their_approval(run):
    finished, rekeyed = approved(run), approved(run)
    coordinator, site = Coordinator(run.home(COORDINATOR)), Site(run.home("site1"))
    (coordinator.study_folder(finished) / "model.safetensors").touch()
    coordinator.register.move(finished, "finished")
    run.do("site1", "studies")
    run.do("site1", "rekey", "--yes")
    run.pin()
    assert (graphs(run, finished), graphs(run, rekeyed)) == (12, 0)

    site.ledger.rows("UPDATE studies SET expires = ?", time.time())
    for entry in site.folder.glob("cache/*/*"):
        os.utime(entry, (0, 0))
    Runner(site)._tidy()
    assert not graphs(run, finished) and not list(site.folder.glob("cache/*"))


def test_a_second_id_withdraws_its_patient_however_it_is_spelt(run, data, tmp_path):
    cohort = tmp_path / "cohort.toml"
    cohort.write_text('merge = { p00005 = "p00002" }\n' + (data / "cohort.toml").read_text())
    run.do("site2", "add-cohort", cohort, "--data", data, "--rows-of", "site2")
    digest = approved(run, site="site2")
    run.do("site2", "withdraw", "P00005", "--unseen")
    assert graphs(run, digest) == 10


def test_a_new_folder_cannot_disown_what_the_lost_one_approved(run):
    digest, register = approved(run, site="site3"), Coordinator(run.home(COORDINATOR)).register
    register.move(digest, "running", number=1)
    register.move(digest, "failed")
    row = register.sites()["site3"]
    keys = {key: row[key] for key in ("mask_key", "ledger", "version")}
    register.hear("site3", wire.Standing(**keys, stances={digest: "rejected"}))
    assert register.seat("site3", "1" * 64) == (3, 1e-5)
