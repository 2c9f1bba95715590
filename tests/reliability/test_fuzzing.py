"""Whatever the bytes, a decoder gives a value or an error that is meant for users.

Sound samples are spoilt, since random bytes seldom pass the first check. The seed is fixed;
GNNMED_FUZZ=2000 tries that many inputs for each decoder.
"""

import json
import os
import re
import shutil
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from flwr.app import Message
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from safetensors.torch import save

from gnnmed.cohort import load_cohort
from gnnmed.errors import InputError, StudyError
from gnnmed.link import codec, flower, wire
from gnnmed.link.codes import Refusal
from gnnmed.link.protocol import Terms
from gnnmed.queries.count import Count
from gnnmed.readers.arrays import read_matrix
from gnnmed.readers.tables import read_table
from gnnmed.storage import backup
from gnnmed.storage.model_file import load_model
from gnnmed.study import load_study
from gnnmed_client import membership, pack
from gnnmed_client.audit import Broken, Head, hash_of
from gnnmed_client.door import _load_tensors
from gnnmed_client.peers import read_peers
from gnnmed_client.site import Site
from gnnmed_server.coordinator import Coordinator
from gnnmed_server.journal import Journal
from support import ROOT

STORED = ROOT / "tests/formats/1"
TERMS = (STORED / "journal/000004.request").read_bytes().split(b"\n")[1]

WORDS = [
    *(b"", b"0", b"-1", b"1e999", b"nan", b"inf", b"null", b"true", b"[]", b"{}", b"[[1]]", b'""'),
    *(b'"x"', b'"', b"\0", b"\n", b"\r", b",", b";", b"\t", b"\xff", b"{", b"{0}", b"{a.b}", b"*"),
    *(b'"\\u0000"', b'"\\ud800"', b"1979-05-27", "²".encode(), "\ufeff".encode()),
    *(b"9" * 30, b"9" * 5000, b"[" * 2000, b"x" * 300),
]
_TOKEN = re.compile(rb'"[^"\n]*"|[\w.+-]+|\[[^][]*\]|\{[^{}]*\}')


@st.composite
def spoilt(draw, sample):
    """A few changes: a word or a table swapped, a byte changed or added, or the end cut off."""
    random, content = draw(st.randoms(use_true_random=True)), sample
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        at = random.randint(0, len(content))
        token = _TOKEN.search(content, at)
        start, end, new = random.choice(
            [
                *[(*token.span(), random.choice(WORDS)) for _ in range(4) if token],
                (at, at + 1, random.randbytes(1)),
                (at, at, random.choice(WORDS)),
                (at, len(content), b""),
            ]
        )
        content = content[:start] + new + content[end:]
    return content


def fuzz(sample, read, allowed=InputError, *, spoil=spoilt):
    read(sample)
    refused = []

    @settings(
        max_examples=int(os.environ.get("GNNMED_FUZZ", 40)),
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of(spoil(sample), spoil(sample), spoil(sample), st.binary(min_size=1)))
    def check(content):
        try:
            read(content)
        except allowed as error:
            refused.append(str(error))

    check()
    assert refused and all(refused)


def from_file(path, read):
    def reading(content):
        path.write_bytes(content)
        return read(path)

    return reading


def in_header(sample):
    """Of a safetensors file, with the header's length kept true."""
    end = 8 + int.from_bytes(sample[:8], "little")
    heads = spoilt(sample[8:end]).map(lambda h: len(h).to_bytes(8, "little") + h + sample[end:])
    return heads | spoilt(sample)


def test_link_messages():
    def read(content):
        message = flower.from_bytes(content)
        return codec.header_of(message, Terms), codec.body_of(message)

    def carrying(header):
        content = codec.pack(body=b"body")
        content["gnnmed"]["header"] = header.decode(errors="replace")
        flower.stamp(message := Message(content, 100, "query.release"))
        message.metadata.__dict__.update(_message_id="1", _created_at=1.0)
        return flower.to_bytes(message)

    flower.take_identity()
    fuzz(carrying(TERMS), read, Refusal)
    fuzz(TERMS, lambda header: read(carrying(header)), Refusal)


def test_wire_frames():
    def read(content):
        assert wire.frame(*wire.unframe(content)) == content

    fuzz(wire.frame("ab" * 30, b"a\nmessage"), read, ValueError)


def test_request_tensors():
    study, network, _ = load_model(STORED / "model.safetensors")
    query, sample = Count(study, network), save(network.state_dict())
    fuzz(sample, lambda content: _load_tensors(content, query), Refusal, spoil=in_header)


@pytest.mark.parametrize("name", ["000003.total", "000004.request"])
def test_checkpoints(tmp_path, name):
    journal = Journal(tmp_path)
    read = from_file(tmp_path / name, lambda _: (journal.finished(3), journal.pending(4)))
    spoil = in_header if name.endswith("total") else spoilt
    fuzz((STORED / "journal" / name).read_bytes(), read, StudyError, spoil=spoil)


def test_model_files(tmp_path):
    read = from_file(tmp_path / "model.safetensors", load_model)
    fuzz((STORED / "model.safetensors").read_bytes(), read, spoil=in_header)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return Site.create(tmp_path / "site", "north", tmp_path / "anchors")


def test_invitations(site, tmp_path, monkeypatch):
    class Dialled(Exception):
        pass

    def line(*_):
        raise Dialled

    def join(path):
        with suppress(Dialled):
            membership.join(site, path)

    monkeypatch.setattr(membership, "Line", line)
    coordinator = Coordinator.create(tmp_path / "coordinator", "localhost:8443")
    sample = coordinator.invite("north", term=timedelta(days=1)).model_dump_json().encode()
    fuzz(sample, from_file(tmp_path / "invitation", join), (InputError, StudyError))


def test_peers_lists(tmp_path):
    sample = f"# Signed off\nnorth {'a' * 64}\nsouth, {'B' * 64}\n".encode()
    fuzz(sample, from_file(tmp_path / "peers.txt", read_peers))


@pytest.mark.parametrize("member", [None, "site.json", "keys/audit.pem"])
def test_backups(site, tmp_path, monkeypatch, member):
    def words():
        return "words that open a backup"

    def restore(path):
        with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
            Site.restore(path, words, Path(folder), tmp_path / "anchors").ledger.close()

    def with_member(content):
        (opened / member).write_bytes(content)
        backup.write_backup(file, members, words, private=tmp_path)
        restore(file)

    monkeypatch.setattr(backup, "_WORK", 16)
    site.backup(file := tmp_path / "site.backup", words)
    (opened := tmp_path / "opened").mkdir()
    backup.read_backup(file, words, opened)
    members = {str(f.relative_to(opened)): f for f in opened.rglob("*") if f.is_file()}
    if member:
        fuzz(members[member].read_bytes(), with_member)
    else:
        fuzz(file.read_bytes(), from_file(file, restore))


@pytest.mark.parametrize("name", ["log.jsonl", "head.txt"])
def test_audit_packs(tmp_path, name):
    key = json.loads((STORED / "expected.json").read_text())["audit_key"]
    folder = shutil.copytree(STORED / "pack", tmp_path / "pack")
    read = from_file(folder / name, lambda _: pack.verify(folder, key))
    fuzz((folder / name).read_bytes(), read, Broken)


def test_audit_packs_that_a_dishonest_site_signed(tmp_path):
    def verify(last):
        (folder / "log.jsonl").write_bytes(b"\n".join([*lines[:-1], last]))
        head = Head(len(lines), hash_of(last.decode(errors="replace")))
        (folder / "head.txt").write_bytes(head.signed(key))
        pack.verify(folder, key.public_key().public_bytes_raw().hex())

    folder, key = shutil.copytree(STORED / "pack", tmp_path / "pack"), Ed25519PrivateKey.generate()
    lines = (folder / "log.jsonl").read_bytes().splitlines()
    fuzz(lines[-1], verify, (Broken, InputError))


STUDY = b"""name = "fuzzed"
target = { column = "diagnosis", classes = ["control", "case"] }
variables = { age = { range = [0, 120] }, sex = { categories = ["female", "male"] } }
include.age = { least = 18, most = 65 }
graph = { kind = "connectome", regions = 5, edges = "top_k", neighbours = 2 }
model = { kind = "gcn", hidden = 4 }
training = { steps = 3, sampling = 0.5 }
privacy = { epsilon = 3.0, delta = 1e-5 }
"""
COHORT = b"""table = "patients.csv"
patient = "id"
site = "site"
files = "series/{id}.txt"
missing = ["-9"]
only = { sex = ["female", "male"] }
merge = { p00002 = "p00001" }
columns = { diagnosis = { from = "diagnosis" } }
"""


def test_study_files(tmp_path):
    fuzz(STUDY, from_file(tmp_path / "study.toml", load_study))


@pytest.mark.parametrize("name", ["cohort.toml", "patients.csv"])
def test_cohorts(tmp_path, name):
    folder = shutil.copytree(STORED / "cohort", tmp_path / "cohort")
    (folder / "cohort.toml").write_bytes(COHORT)
    study = from_file(folder / "study.toml", load_study)(STUDY)
    cohort = folder / "cohort.toml"
    read = from_file(folder / name, lambda _: load_cohort(cohort, study).records(study))
    fuzz((folder / name).read_bytes(), read)


def test_tables(tmp_path):
    sample = 'An export\r\nid;"weight";note\r\n1;1.234,5;"a ""b""\nc"\r\n2;70,1;é\r\n'.encode()
    fuzz(sample, from_file(tmp_path / "table.csv", lambda p: read_table(p, wanted=["id"])))


@pytest.mark.parametrize("sample", [b"# a b\n1.5 2\n-3 4e-1\n5 6\n", b',"a",b\nx,1,2\ny,3,4\n'])
def test_text_matrices(tmp_path, sample):
    fuzz(sample, from_file(tmp_path / "matrix.txt", read_matrix))
