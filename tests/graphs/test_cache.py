import os
import shutil
import sys
import tempfile

import numpy as np
import pytest
import torch

from gnnmed import cache, sources
from gnnmed.building import build_patients
from gnnmed.cache import Cache
from gnnmed.errors import InputError
from gnnmed.extras import MissingExtra
from gnnmed.graphs.connectome import Connectome
from gnnmed.storage.files import writing_whole
from scenarios import scenarios
from support import Files, command


@pytest.fixture
def files(tmp_path):
    (tmp_path / "data").mkdir()
    scenarios()["connectome"](tmp_path / "data")
    return Files(tmp_path / "data")


def build(files, home, *settings, **keys):
    study = files.study(*settings)
    return build_patients(
        study, [files.cohort(study)], home / "store", cache=Cache(home / "cache"), **keys
    )


def contents(built):
    return [(patient.id, patient.file.read_bytes()) for patient in built.patients]


@pytest.mark.parametrize("name", ["seizures", "two_atlases", "volume"])
def test_the_cache_gives_what_building_gives(name, files_of, tmp_path):
    first, second = (build(files_of(name), tmp_path) for _ in range(2))
    assert first.cached == 0 < len(second.patients) <= second.cached
    assert contents(first) == contents(second)


def test_a_hit_builds_nothing_wherever_the_files_are(files, tmp_path, monkeypatch):
    series = np.loadtxt(files.folder / "series/p00001.txt")
    np.savetxt(files.folder / "series/p00001.txt", series * (np.arange(12) != 3))
    build(files, tmp_path)
    moved = Files(files.folder.rename(tmp_path / "moved"))
    monkeypatch.setattr(Connectome, "_from_run", None)
    table = moved.folder / "patients.csv"
    table.write_text(table.read_text().replace("control", "case"))
    again = build(moved, tmp_path, "privacy.epsilon=1", "model.kind=gcn")
    assert again.cached == 12
    assert all(patient.stacked()["y"] == 1 for patient in again.patients)
    assert [note.file for note in again.notes] == [moved.folder / "series/p00001.txt"]


def test_any_change_of_content_recipe_or_code_is_a_miss(files, tmp_path, monkeypatch):
    build(files, tmp_path)
    scan = files.folder / "series/p00002.txt"
    scan.write_text(scan.read_text().replace("1", "2"))
    assert build(files, tmp_path).cached == 11
    assert build(files, tmp_path, "graph.measure=pearson").cached == 0
    with (files.folder / "cohort.toml").open("a") as cohort:
        cohort.write("repetition_time = 2\n")
    assert build(files, tmp_path).cached == 0

    copy = shutil.copytree(cache.__file__.removesuffix("cache.py"), tmp_path / "gnnmed")
    monkeypatch.setattr(sys.modules["gnnmed"], "__file__", str(copy / "__init__.py"))
    assert build(files, tmp_path).cached == 12
    with (copy / "layers/adjacency.py").open("a") as source:
        source.write("\n")
    sources._tree_digest.cache_clear()
    assert build(files, tmp_path).cached == 0
    assert len(list((tmp_path / "cache").glob("*/*"))) == 12


def test_entries_that_go_unused_are_deleted_and_nothing_else(files, tmp_path):
    def age(days):
        for file in folder.glob("*/*"):
            os.utime(file, (0, file.stat().st_mtime - days * 86400))

    folder = tmp_path / "cache"
    build(files, tmp_path, "graph.measure=pearson")
    build(files, tmp_path)
    (folder / "mine").mkdir()
    (folder / "mine/model.safetensors").touch()
    age(20)
    assert build(files, tmp_path).cached == 12
    age(20)
    assert build(files, tmp_path).cached == 12 and len(list(folder.glob("*/*"))) == 13
    age(31)
    Cache(folder)
    assert sorted(path.name for path in folder.rglob("*")) == ["mine", "model.safetensors"]


def test_pruning_by_another_version_costs_no_patient(files, tmp_path, monkeypatch):
    def pruned_meanwhile(entry, content):
        with writing_whole(entry) as stream:
            stream.write(content)
            cache.prune(tmp_path / "cache")

    monkeypatch.setattr(cache, "_code", lambda: os.urandom(8).hex())
    monkeypatch.setattr(cache, "write_whole", pruned_meanwhile)
    assert len(build(files, tmp_path).patients) == 12


def test_a_damaged_entry_is_built_again(files, tmp_path):
    first = build(files, tmp_path)
    short, altered, *_ = (tmp_path / "cache").rglob("*.safetensors")
    short.write_bytes(short.read_bytes()[:-10])
    altered.write_bytes(altered.read_bytes()[:-10] + b"0123456789")
    second = build(files, tmp_path)
    assert second.cached == 10
    assert contents(first) == contents(second)


def test_one_scan_under_two_ids_is_caught_from_the_cache_and_in_one_view(tmp_path):
    (tmp_path / "data").mkdir()
    scenarios()["function_and_structure"](tmp_path / "data")
    shutil.copy(tmp_path / "data/series/p00001.txt", tmp_path / "data/series/p00002.txt")
    for cached in (0, 12):
        built = build(Files(tmp_path / "data"), tmp_path, thorough=True)
        assert built.cached == cached
        assert ["has the same scan" in str(problem) for problem in built.problems] == [True]


def test_the_cache_is_private_and_forgets_one_patient(files, tmp_path):
    build(files, tmp_path)
    build(files, tmp_path, "graph.measure=pearson")
    folder = tmp_path / "cache"
    assert not any(path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")])
    assert not any(b"p000" in path.read_bytes() for path in folder.rglob("*.safetensors"))
    assert [Cache(folder).forget("p00003") for _ in range(2)] == [2, 0]
    assert build(files, tmp_path).cached == 11
    folder.chmod(0o755)
    with pytest.raises(InputError, match="Other users"):
        Cache(folder)


def test_threads_change_nothing(files_of, tmp_path):
    alone = build(files_of("eeg"), tmp_path / "alone")
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert contents(build(files_of("eeg"), tmp_path / "together")) == contents(alone)
    finally:
        torch.set_num_threads(before)


def test_an_absent_library_is_not_a_broken_record(files_of, tmp_path, monkeypatch):
    files = files_of("eeg")
    monkeypatch.setitem(sys.modules, "edfio", None)
    with pytest.raises(MissingExtra):
        build(files, tmp_path, skip_broken=True)


def test_the_simulator_keeps_graphs_only_when_asked(files, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    run = ["sim", "run", files.folder / "study.toml", files.folder / "cohort.toml"]
    run += ["--out", tmp_path / "out", "--set", "split.test=0.5", "--set", "model.kind=linear"]
    for extra, kept in (([], 0), (["--cache", tmp_path / "cache"], 12)):
        assert command(*run, *extra)[0] == 0
        assert len(list(tmp_path.rglob("*.safetensors"))) == kept + 1  # And the model.
