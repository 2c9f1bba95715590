"""What version 1 stored is opened whole, and what a later version may store is refused."""

import json
import shutil
import socket
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from safetensors.torch import load

from formats.keys import tables
from gnnmed.agreement import Agreement, parse_agreement, runnable_agreement
from gnnmed.building import build_patients
from gnnmed.cohort import load_cohort
from gnnmed.errors import InputError, StudyError
from gnnmed.graphs.base import builders
from gnnmed.link import dial, wire
from gnnmed.link.dial import Line, Rebuffed
from gnnmed.options import added
from gnnmed.predictions import predict
from gnnmed.storage.backup import read_backup
from gnnmed.storage.model_file import load_model
from gnnmed_client import audit, pack
from gnnmed_client.budget import Budget
from gnnmed_client.ledger import Approval, Ledger
from gnnmed_client.site import Site
from gnnmed_server.coordinator import Coordinator
from gnnmed_server.journal import Journal
from gnnmed_server.register import Register
from gnnmed_server.submission import submitted
from gnnmed_server.switchboard import Switchboard
from support import command

STORED = Path(__file__).with_name("1")
EXPECTED = json.loads((STORED / "expected.json").read_text())
AGREEMENT = (STORED / "agreement.json").read_text()
DIGEST, KEY = EXPECTED["digest"], EXPECTED["audit_key"]


def opened(kind, folder, then=""):
    with closing(sqlite3.connect(folder / "stored.sqlite")) as db:
        db.executescript((STORED / f"{kind.TITLE}.sql").read_text() + then)
    return kind(folder / "stored.sqlite")


def newer(name, folder, old):
    """A copy of a stored file, with the 1 that ends `old` raised to 2."""
    content = (STORED / name).read_bytes()
    assert old in content
    (path := folder / Path(name).name).write_bytes(content.replace(old, old[:-1] + b"2"))
    return path


def test_the_ledger_keeps_its_budget_withdrawals_and_signed_log(tmp_path):
    ledger = opened(Ledger, tmp_path)
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(KEY))
    head = audit.Head.verified((STORED / "pack/head.txt").read_bytes(), key)
    totals = audit.Totals(*EXPECTED["totals"])
    assert ledger.head() == head and ledger.reserved() == (3, 1e-5)
    assert ledger.totals().agrees_with(totals)
    assert audit.recompute(audit.verify(ledger.lines(), [head])).agrees_with(totals)
    assert ledger.has_withdrawn("p00001") and not ledger.has_withdrawn("p00003")
    assert ledger.studies_of("p00003") == [DIGEST]
    assert ledger.agreement(DIGEST) == AGREEMENT

    ledger.approve(Approval("next", "next", "{}", Budget(2, 0), ""), [], lifetime=Budget(5, 1))
    assert audit.recompute(audit.verify(ledger.lines(), [head])).epsilon == 5


def test_the_register_keeps_its_sites_and_studies(tmp_path):
    register = opened(Register, tmp_path)
    assert register.sites()["site1"]["audit_key"] == KEY
    assert [seat["site"] for seat in register.roster(DIGEST)] == ["site1", "site2"]
    standing = wire.Standing(mask_key="0" * 64, ledger="0" * 32, version="", stances={})
    (offer,) = register.hear("site2", standing).offers
    assert (offer.study, offer.epsilon, offer.sites, offer.state) == (DIGEST, 3, 2, "finished")


@pytest.mark.parametrize("kind", [Ledger, Register])
def test_a_change_of_schema_needs_a_new_version(kind, tmp_path):
    stored, fresh = opened(kind, tmp_path), kind.create(tmp_path / "fresh.sqlite")
    tables = "SELECT m.name, c.* FROM sqlite_master m, pragma_table_info(m.name) c ORDER BY 1, 2"
    assert stored.rows(tables) == fresh.rows(tables)


@pytest.mark.parametrize("kind", [Ledger, Register])
def test_a_newer_database_is_refused(kind, tmp_path):
    with pytest.raises(InputError, match=rf"{kind.TITLE} has format 2.*Upgrade"):
        opened(kind, tmp_path, "PRAGMA user_version = 2;")


@pytest.mark.parametrize("kind", [Site, Coordinator])
def test_a_newer_folder_is_refused(kind, tmp_path):
    (tmp_path / f"{kind.ROLE}.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="Upgrade"):
        kind(tmp_path)


def test_the_backups_restore_whole_folders(tmp_path):
    def words():
        return "the backups of the tests"

    site = Site.restore(STORED / "site.backup", words, tmp_path / "site", tmp_path / "anchors")
    assert site.ledger.reserved() == (3, 1e-5) and site.ledger.has_withdrawn("p00001")
    assert site.witness.verify()[-1]["event"] == "recovered" and site.policy.lifetime.epsilon == 10
    (digest,) = site.offers
    assert parse_agreement(site.ledger.agreement(digest), site.public).digest == digest
    coordinator = Coordinator.restore(STORED / "server.backup", words, tmp_path / "server")
    assert coordinator.register.sites()["site1"]["mask_key"] == site.mask_key
    assert submitted(coordinator, digest).study.name == "synthetic"


@pytest.mark.parametrize("role", ["site", "server"])
def test_a_bare_archive_is_restored_only_on_trust(role, tmp_path):
    (files := tmp_path / "files").mkdir()
    read_backup(STORED / f"{role}.backup", lambda: "the backups of the tests", files)
    bare = shutil.make_archive(tmp_path / "bare", "zip", files)
    anchors = ["--anchors", tmp_path / "anchors"] if role == "site" else []
    restore = [role, "restore", bare, "--home", tmp_path / "home", *anchors]
    status, output = command(*restore)
    assert status == 2 and "--unencrypted" in output
    assert not (tmp_path / "home" / f"{role}.json").exists()
    status, output = command(*restore, "--unencrypted")
    assert status == 0 and "site1" in output, output


def test_the_audit_pack_verifies():
    entries = pack.verify(STORED / "pack", KEY)
    assert audit.recompute(entries).agrees_with(audit.Totals(*EXPECTED["totals"]))


def test_a_newer_pack_is_not_called_a_forgery(tmp_path, monkeypatch):
    site = Site.create(tmp_path / "site", "north", tmp_path / "anchors")
    with monkeypatch.context() as later:
        later.setattr(pack, "_FORMAT", "gnnmed-audit-pack-2")
        pack.export(site, tmp_path / "pack")
    status, output = command("site", "verify", tmp_path / "pack", "--key", site.witness.public_key)
    assert status == 2 and "pack-2" in output and "Upgrade" in output


def test_the_checkpoint_has_its_total_and_its_pending_request(tmp_path):
    journal = Journal(shutil.copytree(STORED / "journal", tmp_path / "journal"))
    terms, total = journal.finished(3)
    assert (terms.study, terms.round, total.sites) == (DIGEST, 3, ("site1", "site2"))
    assert {"values": total.values.tolist(), "noise": total.noise} == EXPECTED["total"]
    request = journal.pending(4)
    assert request.terms.model_dump(mode="json") == EXPECTED["request"]
    assert load_model(STORED / "model.safetensors").network.state_dict().keys() <= set(
        load(request.tensors)
    )


def test_a_newer_checkpoint_is_refused(tmp_path):
    journal = Journal(tmp_path)
    for name, read in {"000003.total": journal.finished, "000004.request": journal.pending}.items():
        path = newer(f"journal/{name}", tmp_path, b"gnnmed-round-1")
        with pytest.raises(StudyError, match="has format 'gnnmed-round-2'"):
            read(int(path.stem))


def test_the_model_gives_the_same_outputs_from_the_same_files(tmp_path):
    study, network, guarantee = load_model(STORED / "model.safetensors")
    cohort = load_cohort(STORED / "cohort/cohort.toml", study)
    rows = predict(network, build_patients(study, [cohort], tmp_path).patients)
    assert guarantee["private"] and guarantee["epsilon"] == 3
    assert len(set(EXPECTED["predictions"]["p_case"])) > 1
    for column, values in EXPECTED["predictions"].items():
        assert rows[column].tolist() == pytest.approx(values, rel=1e-3, abs=1e-5, nan_ok=True)


def test_a_newer_model_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"gnnmed-model-2.*upgrade"):
        load_model(newer("model.safetensors", tmp_path, b"gnnmed-model-1"))


def test_every_key_of_a_study_is_as_released_or_says_what_it_was_before():
    """A new key is declared with `gnnmed.options.added`, and none is removed or renamed."""
    now = tables()
    for file in STORED.parent.glob("*/keys.txt"):
        for place, *then in map(str.split, file.read_text().splitlines()):
            assert set(then) <= set(now[place].known_keys()), place
            assert set(now[place].known_keys()) <= {*then, *now[place].added_keys()}, place


@pytest.fixture
def later_release(monkeypatch):
    """One with a new key that is on by default, and a new default for an old one."""

    class Later(builders.kinds()["connectome"]):
        shrinkage: float = added(0.5, before=0.0, ge=0)
        neighbours: int = 3

    monkeypatch.setitem(builders._kinds, "connectome", Later)
    parse_agreement.cache_clear()
    yield
    parse_agreement.cache_clear()


def test_a_stored_study_keeps_its_digest_and_meaning_in_a_later_release(later_release):
    agreement = runnable_agreement(AGREEMENT, DIGEST, STORED / "public")
    assert agreement.text == AGREEMENT
    for study in (agreement.study, load_model(STORED / "model.safetensors").study):
        assert (study.graph.shrinkage, study.graph.neighbours) == (0, 10)


def test_the_digest_of_a_later_release_covers_its_new_default(later_release, files_of):
    def agreed(*settings):
        study = files_of("connectome").study("graph={kind='connectome', regions=12}", *settings)
        return Agreement(study=study, roster={"one": "a" * 64, "two": "b" * 64})

    by_default, off = agreed(), agreed("graph.shrinkage=0")
    assert by_default.digest == agreed("graph.shrinkage=0.5").digest != off.digest
    for each, value in ((by_default, 0.5), (off, 0)):
        assert runnable_agreement(each.text, each.digest, STORED).study.graph.shrinkage == value
    unsaid = by_default.text.replace('"neighbours":3,', "")
    with pytest.raises(InputError, match="would fill in"):
        runnable_agreement(unsaid, audit.hash_of(unsaid), STORED)


def test_a_study_with_a_newer_key_is_refused():
    with pytest.raises(InputError, match=r'"shrinkage" is a key of a newer gnnmed.*Upgrade'):
        parse_agreement(AGREEMENT.replace('"mirror"', '"shrinkage":1,"mirror"'), STORED / "public")


def test_a_study_of_an_earlier_protocol_opens_but_does_not_run(monkeypatch):
    monkeypatch.setattr("gnnmed.agreement.PROTOCOL", 2)
    assert parse_agreement.__wrapped__(AGREEMENT, STORED / "public").digest == DIGEST
    with pytest.raises(InputError, match=r"uses protocol 1, and this gnnmed 2"):
        runnable_agreement(AGREEMENT, DIGEST, STORED / "public")


def test_a_study_of_another_protocol_is_refused_before_its_keys_are_read():
    content = json.loads(AGREEMENT) | {"protocol": 2, "new": 1}
    with pytest.raises(InputError, match=r"uses protocol 2.*same version"):
        parse_agreement(json.dumps(content), STORED / "public")


def test_both_ends_say_that_their_protocols_differ(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    coordinator = Coordinator.create(tmp_path, address)
    invitation = coordinator.invite("north", term=timedelta(days=1))
    server = Switchboard(coordinator).listen(address)
    monkeypatch.setattr(dial, "wire", SimpleNamespace(**vars(wire) | {"SERVICE": "gnnmed.v2.Link"}))
    try:
        with (
            Line(address, invitation.authority, invitation.credential) as line,
            pytest.raises(Rebuffed, match=r"v2.Link \(the coordinator speaks gnnmed.v1.Link"),
        ):
            line.enrol(wire.Enrolment(request="", audit_key=KEY))
    finally:
        server.stop(0).wait()
    assert "north speaks gnnmed.v2.Link" in str(coordinator.register.rows("SELECT * FROM events"))
