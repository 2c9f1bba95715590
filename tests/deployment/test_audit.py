"""An audit log that has been tampered with fails verification, in the ledger and in a pack."""

import json
import subprocess
import sys

import pytest

from gnnmed_client import audit
from gnnmed_client.budget import Budget
from gnnmed_client.ledger import Approval, Charge
from gnnmed_client.site import Site
from support import command

TEXT = "{}"
STUDY = audit.hash_of(TEXT)


@pytest.fixture
def site(tmp_path):
    site = Site.create(tmp_path / "site", "north", tmp_path / "anchors")
    approval = Approval(STUDY, "a study", TEXT, Budget(3, 1e-5), "")
    site.ledger.approve(approval, [], lifetime=Budget(9, 1), plan={"count": {"allowance": 1}})
    for number in range(1, 5):
        site.ledger.record(Charge(STUDY, number, bytes([number]), "count", 0.25, 1), b"reply")
    assert command("site", "audit-pack", tmp_path / "pack", "--home", site.folder)[0] == 0
    return site


def rechained(lines):
    previous, chain = "", []
    for number, line in enumerate(lines, 1):
        chain.append(json.dumps(json.loads(line) | {"number": number, "previous": previous}))
        previous = audit.hash_of(chain[-1])
    return chain


def edited(lines):
    return [line.replace('"epsilon": 3', '"epsilon": 1') for line in lines]


def owned_up(lines):
    claim = {
        "event": "recovered",
        "epsilon": 0,
        "delta": 0,
        "lost_heads": [audit.hash_of(lines[-1])],
    }
    return rechained([*lines[:2], json.dumps(claim)])


TAMPERINGS = {
    "edited": edited,
    "last entry edited": lambda lines: [*lines[:-1], lines[-1].replace("20", "19", 1)],
    "edited and chained again": lambda lines: rechained(edited(lines)),
    "shortened": lambda lines: lines[:-1],
    "shortened with an excuse": owned_up,
    "emptied": lambda lines: [],
    "entry removed": lambda lines: lines[:3] + lines[4:],
    "reordered": lambda lines: [*lines[:2], lines[3], lines[2], *lines[4:]],
    "reordered and chained again": lambda lines: rechained([lines[1], lines[0], *lines[2:]]),
    "garbled": lambda lines: ["[]", *lines[1:]],
}


@pytest.mark.parametrize("name", TAMPERINGS)
def test_tampering_fails_verification(site, name, tmp_path):
    checks = [["--home", site.folder], [tmp_path / "pack", "--key", site.witness.public_key]]
    assert [command("site", "verify", *check)[0] for check in checks] == [0, 0]
    lines = TAMPERINGS[name](site.ledger.lines())
    (tmp_path / "pack/log.jsonl").write_text("\n".join(lines))
    with site.ledger.transaction() as db:
        db.execute("DELETE FROM log")
        db.executemany("INSERT INTO log VALUES (?, ?)", enumerate(lines, 1))
    for check in checks:
        status, output = command("site", "verify", *check)
        assert status == 1 and "fails verification" in output


def test_a_pack_needs_its_own_key_and_studies(site, tmp_path):
    other = Site.create(tmp_path / "other", "south", tmp_path / "anchors")
    assert command("site", "verify", tmp_path / "pack", "--key", other.witness.public_key)[0] == 1
    (tmp_path / f"pack/studies/{STUDY}.json").write_text("[]")
    assert command("site", "verify", tmp_path / "pack", "--key", site.witness.public_key)[0] == 1


def test_a_ledger_that_differs_from_its_log_does_not_run(site):
    site.ledger.rows("DELETE FROM releases WHERE round = 4")
    status, output = command("site", "run", "--home", site.folder)
    assert status == 2 and "totals differ" in output


def test_the_coordinator_cannot_tell_when_the_log_has_grown(site):
    first, second = site.witness.sealed(), site.witness.sealed()
    site.ledger.withdraw(["someone"])
    third = site.witness.sealed()
    assert len({first, second, third}) == 3 and len(first) == len(third)
    assert site.witness.heads(third)[1] == site.ledger.head() != site.witness.heads(first)[1]


def test_listing_commands_import_no_torch(site, tmp_path):
    assert command("server", "init", "localhost:1", "--home", tmp_path / "server")[0] == 0
    calls = [
        ["site", n, "--home", str(site.folder)]
        for n in ("studies", "status", "budget", "log", "verify", "health")
    ]
    calls += [
        ["server", n, "--home", str(tmp_path / "server")]
        for n in ("sites", "status", "log", "health")
    ]
    script = (
        "import contextlib, sys; from gnnmed.cli import main\n"
        f"for call in {calls}:\n"
        "    with contextlib.suppress(SystemExit): main(call)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
