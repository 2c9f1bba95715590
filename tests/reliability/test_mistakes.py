"""A user's mistake ends with status 2 and a message that says what to do, and loses nothing."""

import errno
import io
import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from gnnmed.cli import main
from gnnmed.errors import InputError, nearest
from gnnmed.predictor import Predictor
from gnnmed.readers.event_files import read_events
from gnnmed.records.columns import Lookup
from gnnmed.storage.results import write_results
from gnnmed_server.coordinator import Coordinator
from gnnmed_sim.api import Rehearsal, audit, experiment, sweep_methods, write_outputs
from support import command

RUN = "sim run study.toml cohort.toml --set training.steps=2"
SWEEP = "sim sweep study.toml cohort.toml --seeds 1 --jobs 1"
MODEL = "done/model.safetensors"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A cohort, a finished run, a site, a coordinator, and a user's own files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("mistakes"))
        for line in (
            "sim synth --out . --patients 30 --sites 3 --regions 6 --planted 2 --points 20",
            f"{RUN} --out done",
            "site init north --home site --anchors anchors",
            "server init 127.0.0.1:8443 --home server",
        ):
            assert command(*line.split())[0] == 0
    (folder / "mine").mkdir()
    for name in ("notes", "mine/predictions.csv", "mine/sites.csv"):
        (folder / name).write_text("precious")
    start = f'name = "on"\nstart.model = "{MODEL}"\nprivacy.epsilon = 1'
    (folder / "warm.toml").write_text(start)
    return folder


def contents(folder):
    files = filter(lambda file: file.is_file() and "sqlite" not in file.name, folder.rglob("*"))
    return {file: file.read_bytes() for file in files}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("sim run cohort.toml study.toml --out o", "cohort.toml: This is a cohort file, where"),
        ("sim run study.toml study.toml --out o", "study.toml: This is a study file, where"),
        ("sim run study.toml patients.csv --out o", "--draft cohort.toml"),
        (f"{RUN} --out mine", "mine/predictions.csv: This file is not from `gnnmed sim`"),
        (f"{RUN} --out notes/o", "notes/o: Not a directory. Part of the path is a file."),
        ("sim run warm.toml cohort.toml --out done", "The study starts from this model"),
        (f"{SWEEP} --out mine", "mine/sites.csv: This file is not from a sweep"),
        (f"{SWEEP} --out o --grid training.steps=1,2 --tune training.steps=3", "both compared"),
        (f"{SWEEP} --out o --set census=true", "A census trains nothing"),
        ("sim audit study.toml cohort.toml --out o --set census=true", "a study that trains"),
        ("site predict done cohort.toml", "done: This is a folder. Name a model.safetensors"),
        (f"site predict {MODEL} cohort.toml --out p.xlsx", "Name a .csv file, or a folder."),
        (f"site adapt {MODEL} cohort.toml --out notes", "notes: This file is not an adapted"),
        ("site init north --home site", "This is a site folder already."),
        ("site add-cohort study.toml --home site", "This is a study file"),
        ("site rekey --home site", "There is no terminal to ask at. In a script, pass --yes."),
        ("site join lost --home site", "lost: No such file or directory. Check the path."),
        ("site backup no/such.zip --home site", "no/such.zip: No such file"),
        ("site audit-pack no/pack --home site", "no/pack: No such file"),
        ("server init 0.0.0.0:8443 --home other", "No site can dial 0.0.0.0:8443."),
        ("server init host:8443 --home other --certificate-days nan", "not a number"),
        ("server invite north --home server --hours nan", "not a number"),
        ("server invite north --home server --out notes", "notes: This file is not an invitation"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(folder, monkeypatch, line, said):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    before = contents(folder)
    status, output = command(*line.split())
    assert status == 2 and said in " ".join(output.split())
    assert contents(folder) == before


def test_an_invitation_that_cannot_be_written_voids_no_earlier_one(folder, tmp_path):
    invite = ["server", "invite", "east", "--home", folder / "server", "--out"]
    assert command(*invite, tmp_path / "first")[0] == command(*invite, tmp_path / "first")[0] == 0
    register = Coordinator(folder / "server").register
    before = register.rows("SELECT * FROM certificates")
    assert command(*invite, tmp_path / "no/such")[0] == 2
    assert register.rows("SELECT * FROM certificates") == before


def test_a_run_removes_its_own_stale_files_and_no_others(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    out = shutil.copytree("done", tmp_path / "out")
    (out / "figures/mine.svg").write_text("precious")
    assert command(*RUN.split(), "--set", "census=true", "--out", out)[0] == 0
    assert {file.name for file in contents(out)} == {"report.html", "results.json", "mine.svg"}


def test_a_full_disk_leaves_the_earlier_results_whole(tmp_path):
    def files():
        yield "report.html", "new"
        raise OSError(errno.ENOSPC, "No space left on device")

    write_results(tmp_path, "a command", {"run": 1}, [("report.html", "old")])
    before = contents(tmp_path)
    with pytest.raises(OSError, match=tmp_path.name):
        write_results(tmp_path, "a command", {"run": 2}, files())
    assert contents(tmp_path) == before


def test_a_cohort_of_one_class_is_remarked_on(folder, tmp_path):
    text = (folder / "cohort.toml").read_text() + 'only = { diagnosis = ["case"] }'
    (tmp_path / "cases.toml").write_text(text)
    arguments = [folder / "study.toml", tmp_path / "cases.toml", "--data", folder]
    status, output = command("sim", "run", *arguments, "--out", tmp_path)
    assert status == 0 and "There is no auc" in output
    assert json.loads((tmp_path / "results.json").read_text())["metrics"]["auc"] is None


def test_predictions_say_which_of_a_patients_records_each_is_of(folder, tmp_path):
    scans = ["p00003", "p00001", "p00002"]
    (tmp_path / "t.csv").write_text("id,scan\na,{}\nb,{}\na,{}".format(*scans))
    (tmp_path / "c.toml").write_text(
        f'table = "t.csv"\npatient = "id"\nfiles = "{folder}/series/{{scan}}.txt"'
    )
    files = [str(folder / f"series/{scan}.txt") for scan in scans]
    for name, sources in {"joint.csv": [tmp_path / "c.toml"], "alone.csv": files}.items():
        command("site", "predict", folder / MODEL, *sources, "--out", tmp_path / name)
    joint = pd.read_csv(tmp_path / "joint.csv", index_col="record")
    alone = pd.read_csv(tmp_path / "alone.csv", index_col="patient")
    assert joint.loc[files, "patient"].tolist() == ["a", "b", "a"] and "record" not in alone
    assert joint.loc[files, "p_case"].tolist() == pytest.approx(alone.loc[files, "p_case"].tolist())


def test_a_terminal_that_cannot_spell_epsilon(folder, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "latin-1"))
    with pytest.raises(SystemExit, match="0"):
        main(["site", "budget", "--home", str(folder / "site")])
    assert b"\\u03b5 = 10" in stream.buffer.getvalue()


def test_only_a_name_that_is_near_is_suggested():
    assert nearest("Of", ["site", "off"]) == 'Did you mean "off"? Valid: site, off.'
    assert nearest("control", ["a", "b"]) == "Valid: a, b."


def test_settings_from_python_may_be_tables_and_numpy_values(folder):
    settings = {"variables.age": {"range": np.array([0, 99])}, "privacy.epsilon": np.float32(2)}
    study = Rehearsal(folder / "study.toml", folder / "cohort.toml").study(settings)
    assert list(study.variables["age"].range) == [0, 99] and study.privacy.epsilon == 2


def test_mistakes_in_python_are_input_errors(folder, tmp_path):
    files = folder / "study.toml", folder / "cohort.toml"
    with Rehearsal(*files, settings={"training.steps": 1, "graph.measure": "pearson"}) as rehearsal:
        write_outputs(finished := rehearsal.run(), str(tmp_path))
    model, other = Predictor(folder / MODEL), Predictor(tmp_path / "model.safetensors")
    patients = model.read(folder / "series/p00001.txt")
    assert len(Predictor(folder / MODEL).predict(patients)) == 1
    with rehearsal:
        for said, mistake in {
            "read for another model": lambda: other.predict(patients),
            "graphs are gone": lambda: model.predict(Predictor(folder / MODEL).read(files[1])),
            "not a list of patients": lambda: model.predict("cohort.toml"),
            "is empty": lambda: model.predict([]),
            "inside the `with` block": lambda: write_outputs(finished, tmp_path),
            "no cohort": lambda: Rehearsal(files[0]),
            "cannot hold None": lambda: rehearsal.study({"name": None}),
            "from 2 to 100": lambda: rehearsal.run(folds=0),
            "census": lambda: rehearsal.run({"census": True}),
            "could not fail": lambda: audit(rehearsal.study(), [], guesses=0),
            "a list of values": lambda: sweep_methods({"model.kind": "gcn"}),
            "one seed": lambda: experiment(rehearsal, sweep_methods({}), tmp_path, seeds=0),
        }.items():
            with pytest.raises(InputError, match=said):
                mistake()


def test_an_onset_that_reads_two_ways_is_refused(tmp_path):
    (file := tmp_path / "events.tsv").write_text("Onset\tTrial Type\n1,5\ta\n3.000\tb\n")
    with pytest.raises(InputError, match=r'row 3: "3\.000" in "Onset" may mean'):
        read_events(file, file)


def test_a_code_book_whose_codes_are_not_first_needs_its_key(tmp_path):
    (tmp_path / "book.csv").write_text("meaning,code\nmale,1\nfemale,2\n")
    with pytest.raises(InputError, match="Name its column of codes as key"):
        Lookup(table="book.csv", column="meaning").read(tmp_path)
    assert Lookup(table="book.csv", column="meaning", key="code").read(tmp_path)["2"] == "female"
