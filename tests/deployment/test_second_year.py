"""A consortium's story with real processes. The guides in docs/ follow it step by step."""

import json
import shutil

import pytest

from deployed import COORDINATOR, deployed, until
from gnnmed_client import audit
from gnnmed_client.site import Site
from scenarios.connectomes import write_connectomes
from support import command

PATIENT = "p00004"
FEASIBILITY = ["--set", "variables.age.range=[0, 100]", "--set", "include.age.least=30"]


def holds(folder, text):
    return [file for file in folder.rglob("*") if file.is_file() and text in file.read_bytes()]


def test_the_story(tmp_path):
    write_connectomes(tmp_path / "data", patients=150)
    study, cohort = tmp_path / "data/study.toml", tmp_path / "data/cohort.toml"
    with deployed(tmp_path, study, cohort, lifetime_epsilon=8) as run:
        home = run.home("site1")
        run.start(*run.sites)

        # A dry run shows who is ready, and spends nothing. Then a census.
        census = run.submit(study, "--census", 1, "--dry-run", *FEASIBILITY)
        run.approve(census, ["site1", "site2"])
        until(lambda: all(seat["connected"] for seat in run.status(census)["roster"]))
        decisions = [seat["decision"] for seat in run.status(census)["roster"]]
        assert decisions == ["approved", "approved", "undecided"]
        run.approve(census, ["site3"])
        until(lambda: "Ready" in run.status(census)["detail"])
        assert run.ask("site1", "verify")["releases"] == 0
        run.do(COORDINATOR, "start", census)
        run.finish(census)
        run.do(COORDINATOR, "report", census, "--out", tmp_path / "census")
        counted = json.loads((tmp_path / "census/results.json").read_text())["released"]["census"]
        rows = [line.split(",") for line in (tmp_path / "data/patients.csv").read_text().split()]
        cases = sum(row[2] == "case" and int(row[3]) >= 30 for row in rows[1:])
        (noised,) = [row["patients"] for row in counted["table"] if row["value"] == "case"]
        assert noised != cases and noised == pytest.approx(cases, abs=6 * counted["noise"])

        # The first study. Every site receives the model.
        first = run.submit(study)
        run.approve(first)
        run.finish(first)
        models = [run.home(site) / "studies" / first / "model.safetensors" for site in run.sites]
        until(lambda: all(model.exists() for model in models))
        run.do("site1", "report", first)
        page = home / "results" / first[:12] / "report.html"
        assert "a rehearsal" in page.read_text() and "The model at this site" in page.read_text()
        run.do("site1", "backup", tmp_path / "site1.backup", run.passphrase)

        # A patient withdraws. The coordinator hears nothing of it.
        assert holds(home, PATIENT.encode())
        heard = run.events()
        receipt = run.ask("site1", "withdraw", PATIENT)
        assert any(s["study"] == first and s["releases_made"] for s in receipt["studies"])
        assert not holds(home, PATIENT.encode()) and not page.exists()
        assert run.events() == heard
        assert run.ask("site1", "withdraw", PATIENT) == receipt

        # The second study goes on without the patient.
        second = run.submit(study, "--set", "name=second")
        assert "Rows left out, withdrawn: 1." in run.do("site1", "studies", second)
        run.approve(second)
        run.finish(second)
        before = run.ask("site1", "budget")["reserved"]
        assert before == pytest.approx({"epsilon": 7, "delta": 3e-5})

        # The machine is lost, anchor and all. Its backup knows of neither of the last two steps.
        run.kill("site1")
        shutil.rmtree(home)
        (anchor,) = [
            a
            for a in (tmp_path / "anchors").iterdir()
            if a.stem in run.ask(COORDINATOR, "sites")[0]["audit_key"]
        ]
        anchor.unlink()
        assert "Withdrawals made after the backup: 1" in run.do(
            "site1", "restore", tmp_path / "site1.backup", run.passphrase
        )
        assert run.ask("site1", "budget")["reserved"] == pytest.approx(before)
        run.start("site1")

        # The third study is refused for lack of budget.
        third = run.submit(study, "--set", "name=third")
        status, output = run.attempt("site1", "approve", third, "--ethics", "E-3", "--yes")
        assert status == 2 and "only ε = 1," in output and "--again" in output
        run.do("site1", "withdraw", PATIENT, "--again")
        status, output = run.attempt("site1", "approve", third, "--ethics", "E-3", "--yes")
        assert status == 2 and "The budget is too small" in output and "--again" not in output
        run.do("site1", "reject", third)

        # An auditor verifies a pack with nothing but the site's public key.
        key = run.ask("site1", "status")["audit_key"]
        run.do("site1", "audit-pack", tmp_path / "pack")
        status, output = command("site", "verify", tmp_path / "pack", "--key", key, "--json")
        assert status == 0 and json.loads(output)["epsilon"] == pytest.approx(7)
        assert json.loads(output)["entries_were_lost_before"]
        assert not holds(tmp_path / "pack", b"p000")

        for name in run.sites:
            ledger = Site(run.home(name)).ledger
            assert ledger.totals().costs
            assert ledger.totals().agrees_with(audit.recompute(run.ask(name, "log")))
        until(lambda: run.attempt("site1", "health")[0] == 0, 20)
        assert run.attempt(COORDINATOR, "health")[0] == 0

    files = [f for party in (*run.sites, COORDINATOR) for f in run.home(party).rglob("*")]
    assert not [file for file in files if file.is_file() and file.stat().st_mode & 0o077]
