"""What an administrator is shown, and what cannot be approved."""

import json
import shutil
import sys

from deployed import COORDINATOR
from gnnmed.agreement import Agreement
from gnnmed.models.base import architectures
from gnnmed.plan import Plan
from gnnmed.study import load_study
from gnnmed_client import mechanism
from gnnmed_client.site import Site
from gnnmed_server import submission
from gnnmed_server.coordinator import Coordinator
from support import install_plugin


def assert_refused(run, digest, words):
    before = run.ask("site1", "budget")["reserved"]
    status, output = run.attempt("site1", "approve", digest, "--ethics", "E-1", "--yes")
    assert status == 2 and words in output, output
    refusals = [e["why"] for e in run.ask("site1", "log", digest) if e["event"] == "refused"]
    assert words in refusals[-1]
    assert run.ask("site1", "budget")["reserved"] == before
    assert not list(run.home("site1").glob(f"studies/{digest}/records/*"))


def offered_with(run, monkeypatch, **changes):
    """A study from a coordinator that writes other terms than gnnmed would."""
    validate = submission.validate
    with monkeypatch.context() as patch:
        patch.setattr(
            submission,
            "validate",
            lambda model, terms, file: validate(
                Agreement, terms | {k: change(terms) for k, change in changes.items()}, file=file
            ),
        )
        return submission.submit(Coordinator(run.home(COORDINATOR)), load_study(run.study)).digest


def test_the_screen_says_everything_and_reading_it_costs_nothing(run):
    settings = ["privacy.noise=site", "strategy.kind=median", "name=a\u202eb\u009bc"]
    digest = run.submit(run.study, *(word for s in settings for word in ("--set", s)))
    sections = run.ask("site1", "studies", digest)
    text = " ".join(sentence for section in sections.values() for sentence in section)
    for allowance in Plan(load_study(run.study, settings=settings)).values():
        (line,) = [
            s for s in sections["What leaves the site"] if f"- {allowance.claim.purpose} (" in s
        ]
        assert ("UNMASKED" in line) == allowance.claim.by_site
    key = run.ask("site2", "status")["line_for_the_peers_list"]
    for words in (digest, f"{key} pinned", "12 patients", "ε = 3, δ = 1e-05", "ε = 7,", "everyone"):
        assert words in text
    assert "several of the sites" in text and "atlas.nii.gz" in text
    printed = run.do("site1", "studies", digest) + run.do("site1", "studies")
    assert "\u202e" not in printed and "\u009b" not in printed
    assert run.ask("site1", "budget")["reserved"]["epsilon"] == 0
    assert not list(run.home("site1").glob("studies/*/records/*"))

    status, output = run.attempt("site1", "approve", settings[2][5:], "--ethics", "E-1", "--yes")
    assert status == 2 and "by its digest" in output
    run.do("site1", "approve", digest, "--ethics", "E-1", "--by", "the registrar", "--yes")
    entry = run.ask("site1", "log", digest)[-1]
    assert (entry["by"], entry["ethics"]) == ("the registrar", "E-1") and entry["expires"]
    assert "cost nothing" in run.do("site1", "reject", digest)
    assert run.status(digest)["roster"][0]["decision"] == "ended"
    assert_refused(run, digest, "The study is over")


def test_the_policy_refuses(run):
    run.set_policy(["site1"], smallest_cohort=13)
    for setting, words in {
        "privacy.noise=off": "adds no noise",
        "privacy.epsilon=4.5": "allows one study ε = 4",
        "privacy.delta=1e-4": "allows one study",
        "privacy.tolerate=0": "least_tolerance is 1",
        "name=small": "smallest_cohort",
    }.items():
        assert_refused(run, run.submit(run.study, "--set", setting), words)


def test_a_dishonest_offer_is_refused(run, monkeypatch):
    def offered(**changes):
        return offered_with(run, monkeypatch, **changes)

    padded = offered(roster=lambda terms: terms["roster"] | {"invented": "1" * 64})
    assert_refused(run, padded, "Not pinned: invented")
    swapped = offered(roster=lambda terms: terms["roster"] | {"site2": "2" * 64})
    assert_refused(run, swapped, "key for site2 is not the pinned one")
    own = offered(roster=lambda terms: terms["roster"] | {"site1": "3" * 64})
    assert_refused(run, own, "does not have this site")
    assert_refused(run, offered(protocol=lambda terms: 2), "uses protocol 2")
    assert_refused(run, offered(nonce=lambda terms: ""), "not made for this ledger")

    def vast(terms):
        study = terms["study"]
        graph = study.graph.model_copy(update={"atlas": None, "regions": 2000})
        target = study.target.model_copy(update={"classes": list(map(str, range(1000)))})
        del graph.__dict__["layout"]
        return study.model_copy(update={"graph": graph, "target": target})

    with monkeypatch.context() as unchecked:
        unchecked.setattr("gnnmed.study.check_size", lambda study: None)
        digest = offered(study=vast)
    assert_refused(run, digest, "the limit is 60,000,000")

    altered = run.submit(run.study)
    file = run.home(COORDINATOR) / "studies" / altered / "agreement.json"
    file.write_text(file.read_text().replace('"epsilon":3.0', '"epsilon":3.5'))
    assert_refused(run, altered, "has been altered")
    assert run.submit(run.study) != run.submit(run.study)


def test_a_site_keeps_no_study_or_public_files_past_their_limits(run, monkeypatch):
    digest = run.submit(run.study)
    monkeypatch.setattr("gnnmed.link.wire.LARGEST_PUBLIC_FILES", 10)
    assert "past the limit" in run.attempt("site1", "studies", digest)[1]
    assert not list(run.home("site1").glob("public/*"))
    assert "MiB in all" in run.attempt(COORDINATOR, "submit", run.study)[1]
    monkeypatch.undo()
    monkeypatch.setattr("gnnmed.link.wire.LARGEST_STUDY", 10)
    assert_refused(run, digest, "resolved study is past the limit")
    assert "past the limit" in run.attempt(COORDINATOR, "submit", run.study)[1]


def test_a_study_cannot_make_a_site_run_a_file_or_a_plugin_unasked(run, tmp_path, monkeypatch):
    code = tmp_path / "mine.py"
    code.write_text(
        "from gnnmed.models.linear import Linear\n"
        f"open({str(tmp_path / 'ran')!r}, 'a').write('x')\n"
        "class Mine(Linear):\n    pass\n"
    )
    status, output = run.attempt(
        COORDINATOR, "submit", run.study, "--set", f"model.kind={code}:Mine"
    )
    assert status == 2 and "only the simulator" in output and not (tmp_path / "ran").exists()

    install_plugin(tmp_path, monkeypatch, "site_own", "mine:Mine")
    digest = run.submit(run.study, "--set", "model.kind=site_own")
    (tmp_path / "ran").unlink()  # The coordinator ran it. A site starts without it.
    monkeypatch.delitem(sys.modules, "mine")
    monkeypatch.setattr(architectures, "_plugins", {})
    assert_refused(run, digest, "does not allow: site_own")
    assert not (tmp_path / "ran").exists()
    run.set_policy(["site1"], plugins=["site_own"])
    run.approve(digest, ["site1"])


def test_approval_fixes_the_records(run, data, tmp_path):
    shutil.copytree(data, tmp_path / "own")
    run.do("site1", "add-cohort", tmp_path / "own/cohort.toml", "--rows-of", "site1")
    digest = run.submit(run.study)
    run.approve(digest, ["site1"])
    files = {f: f.read_bytes() for f in run.home("site1").glob(f"studies/{digest}/records/*")}
    for entry in run.home("site1").glob("cache/*/*"):
        entry.write_bytes(b"")
    shutil.rmtree(tmp_path / "own")
    assert len(files) == 12 and all(f.read_bytes() == content for f, content in files.items())


def test_with_the_same_ids_a_study_spends_only_its_own_patients_budget(run, data):
    run.set_policy(["site1"], same_patient_ids=True, lifetime_epsilon=4)
    cohort = data / "cohort.toml"
    run.do("site1", "add-cohort", cohort, "--name", "other", "--rows-of", "site2")
    run.do(
        "site1", "add-cohort", cohort, "--name", "grown", "--rows-of", "site1", "--rows-of", "site3"
    )

    def approved(name):
        digest = run.submit(run.study)
        return run.attempt("site1", "approve", digest, "--cohort", name, "--ethics", "E", "--yes")

    assert approved("cohort")[0] == approved("other")[0] == 0
    status, output = approved("other")
    assert status == 2 and "each is out of budget" in output
    status, output = approved("grown")
    assert status == 0 and "12 patients" in output and "out of budget: 12" in output
    budget = run.ask("site1", "budget")
    assert (budget["remaining"]["epsilon"], budget["for_a_new_patient"]["epsilon"]) == (1, 4)


def test_an_upgrade_asks_for_a_new_approval_at_no_cost(run, monkeypatch):
    digest = run.submit(run.study)
    run.approve(digest, ["site1"])
    assert "approved already" in run.do("site1", "approve", digest, "--ethics", "E", "--yes")
    monkeypatch.setattr(mechanism, "installed", lambda: "a newer gnnmed")
    assert run.ask("site1", "studies")[0]["decision"] == "needs a new approval"
    assert "needs a new approval" in run.attempt("site1", "health")[1]
    run.approve(digest, ["site1"])
    assert run.ask("site1", "studies")[0]["decision"] == "approved"
    assert run.ask("site1", "budget")["reserved"]["epsilon"] == 3


def test_a_replaced_key_ends_studies_and_must_be_pinned_again(run):
    digest = run.submit(run.study)
    run.approve(digest, ["site2"])
    (run.home("site2") / "keys/mask.pem").unlink()
    assert "gnnmed site rekey" in run.attempt("site2", "status")[1]
    run.do("site2", "rekey", "--yes")
    assert Site(run.home("site2")).ledger.state(digest) == "ended"
    digest = run.submit(run.study)
    assert_refused(run, digest, "key for site2 is not the pinned one")
    run.pin()
    run.approve(digest)


def test_bad_input_is_explained(run, data, tmp_path):
    peers = (run.folder / "peers.txt").read_text()
    (tmp_path / "saved.txt").write_bytes(
        b"\xef\xbb\xbf# signed\r\n" + peers.replace("\n", "\r\n").encode()
    )
    assert run.do("site1", "pin", tmp_path / "saved.txt") == run.do(
        "site1", "pin", run.folder / "peers.txt"
    )
    (tmp_path / "short.txt").write_text(peers[:-1])
    (tmp_path / "others.txt").write_text(peers.partition("\n")[2])
    for party, *arguments, words in [
        ("site1", "pin", tmp_path / "short.txt", "line 3"),
        ("site1", "pin", tmp_path / "others.txt", "own line"),
        ("site1", "pin", tmp_path / "saved.txt", "--digest", "abc", "digest is"),
        ("site1", "join", tmp_path / "short.txt", "not a whole invitation"),
        ("site1", "join", run.folder / "site2.invitation", "is for site2"),
        ("site1", "init", "site1", "--anchors", tmp_path / "a", "site folder already"),
        ("site1", "add-cohort", data / "cohort.toml", "several sites"),
        ("site1", "withdraw", "nobody", "--unseen"),
        ("site1", "approve", "nothing", "--ethics", "E", "No study is called"),
        ("new", "init", "two words", "cannot be a name"),
        ("new", "status", "not a site folder"),
        ("new", "restore", tmp_path / "short.txt", "not a whole backup"),
        (COORDINATOR, "invite", "site1", "--replace"),
        (COORDINATOR, "revoke", "site9", "Did you mean"),
        (COORDINATOR, "submit", run.study, "--site", "site1", "A round needs 2"),
        (COORDINATOR, "run", "running already"),
    ]:
        status, output = run.attempt(party, *arguments)
        assert status == 2 and words in output, (arguments, output)
    for party, listings in {
        "site1": ["studies", "status", "budget", "log", "verify"],
        COORDINATOR: ["sites", "status", "log", "health"],
    }.items():
        for name in listings:
            assert run.do(party, name) and json.loads(run.do(party, name, "--json")) is not None
