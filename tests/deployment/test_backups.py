import io
import os
import signal
import zipfile

import pytest
import typer

from gnnmed.storage import backup
from gnnmed_client.budget import Budget
from gnnmed_client.ledger import Approval
from gnnmed_client.site import Site
from support import command


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(backup, "_WORK", 16)
    monkeypatch.chdir(tmp_path)
    site = Site.create(tmp_path / "site", "north", tmp_path / "anchors")
    terms = Approval("a" * 64, "study", "{}", Budget(3, 1e-5), "")
    site.ledger.approve(terms, [("patient-17", "north", "file", 0)], lifetime=Budget(9, 1))
    (site.subfolder("public", "digest") / "atlas").write_bytes(os.urandom(3 << 20))
    (tmp_path / "words").write_text("five words of a café\n")
    (tmp_path / "media").mkdir()
    return site


def back_up(*options):
    return command("site", "backup", "media/one", "--home", "site", *options)


def restore(words="words"):
    return command("site", "restore", "media/one", "--home", "new", "--passphrase-file", words)


def test_nothing_reaches_the_backups_disk_in_the_clear(site, tmp_path, monkeypatch):
    seal, seen = backup._seal, []

    def sealing(*arguments):
        seal(*arguments)
        seen.extend(file.read_bytes() for file in (tmp_path / "media").rglob("*"))

    monkeypatch.setattr(backup, "_seal", sealing)
    assert back_up("--passphrase-file", "words")[0] == 0
    assert len(seen) == 1 and [file.name for file in tmp_path.glob("media/*")] == ["one"]
    content = (tmp_path / "media/one").read_bytes()
    assert not zipfile.is_zipfile(io.BytesIO(content)) and b"keys/mask.pem" not in content

    (tmp_path / "saved").write_bytes("\ufefffive words of a cafe\u0301\r\n".encode())
    assert restore("saved")[0] == 0
    new = Site(tmp_path / "new")
    assert new.mask_key == site.mask_key and new.ledger.studies_of("patient-17") == ["a" * 64]
    atlases = [(each.public / "digest/atlas").read_bytes() for each in (site, new)]
    assert atlases[0] == atlases[1]


def test_there_is_no_backup_without_a_good_passphrase(site, tmp_path):
    (tmp_path / "short").write_text("hunter2")
    for options, words in [([], "--passphrase-file"), (["--passphrase-file", "short"], "12 char")]:
        status, output = back_up(*options)
        assert status == 2 and words in output and not any(tmp_path.glob("media/*"))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda c: c[:-1], "not a whole backup"),
        (lambda c: c[:40], "not a whole backup"),
        (lambda c: c[:999] + bytes([c[999] ^ 1]) + c[1000:], "not a whole backup"),
        (lambda c: c.replace(b"backup-1", b"backup-2"), "Upgrade"),
        (None, "passphrase is wrong"),
    ],
)
def test_a_spoilt_backup_or_a_wrong_passphrase_restores_nothing(site, tmp_path, spoil, words):
    back_up("--passphrase-file", "words")
    if spoil:
        (file := tmp_path / "media/one").write_bytes(spoil(file.read_bytes()))
    else:
        (tmp_path / "words").write_text("five other words")
    status, output = restore()
    assert status == 2 and words in output and not any(tmp_path.glob("new/*"))


@pytest.mark.parametrize("group", ["site", "server"])
@pytest.mark.parametrize("stopped", [False, True])
def test_leaving_the_prompt_blames_no_backup(site, tmp_path, monkeypatch, group, stopped):
    def prompt(*_, **__):
        if stopped:
            assert callable(signal.getsignal(signal.SIGTERM))
            signal.raise_signal(signal.SIGTERM)
        raise typer.Abort

    back_up("--passphrase-file", "words")
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr(typer, "prompt", prompt)
    status, output = command(group, "restore", "media/one", "--home", "new")
    assert status == (128 + signal.SIGTERM if stopped else 1) and "backup" not in output
    assert not any((tmp_path / "new").iterdir())
