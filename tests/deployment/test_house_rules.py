"""`check`, `predict`, `explain` and `adapt` keep to the site's plug-ins and withdrawals."""

import shutil
import sys

import pytest

from gnnmed.errors import InputError
from gnnmed.models.base import architectures
from gnnmed.network import Network
from gnnmed.predictor import Predictor
from gnnmed.storage.model_file import SavedModel, guarantee, save_model
from gnnmed_client.site import Site
from support import Files, command, install_plugin


@pytest.fixture
def site(data, tmp_path, monkeypatch):
    """In the usual folder, beside a cohort and a model."""
    shutil.copytree(data, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    cohort = tmp_path / "cohort.toml"
    lines = [line for line in cohort.read_text().splitlines() if not line.startswith("site")]
    cohort.write_text("\n".join(['merge = { p00003 = "p00002" }', *lines]))
    saved(Files(tmp_path).study())
    return Site.create(tmp_path / ".gnnmed/site", "north", tmp_path / "anchors")


def saved(study):
    save_model(
        study.graph.atlas.path.with_name("model"),
        SavedModel(study, Network(study), guarantee(study)),
    )


COMMANDS = [
    "check cohort.toml",
    "check cohort.toml --study study.toml",
    "predict model cohort.toml",
    "explain model cohort.toml --out out --patient p00009",
    "adapt model cohort.toml --out adapted",
]


@pytest.mark.parametrize("words", COMMANDS)
def test_a_withdrawn_patients_files_are_not_opened(site, tmp_path, words):
    site.ledger.withdraw(["P00001", "p00003"])
    for patient in ("p00001", "p00002", "p00003"):
        (tmp_path / f"series/{patient}.txt").write_text("")  # Reading it would be an error.
    status, output = command("site", *words.split())
    assert status == 0 and ("withdrawn: 3" in output or "3 withdrawn" in output), output
    assert "p00001" not in output


def test_a_bare_scan_is_known_by_an_id_in_its_name(site, tmp_path):
    site.ledger.withdraw(["50279", "sub-a7"])
    names = ["Pitt_0050279_rois.txt", "sub-A7_rest.txt", "50279/rest.txt", "Pitt_502790.txt"]
    (tmp_path / "50279").mkdir()
    for name in names:
        shutil.copy("series/p00001.txt", name)
    status, output = command("site", "predict", "model", *names)
    assert status == 0 and "1 case:" in output and "\nPitt_502790.txt," in output, output


def test_withdrawals_that_cannot_be_known_are_not_passed_over(site, tmp_path):
    site.ledger.rows("UPDATE site SET lost_withdrawals = 1")
    assert "--again" in command("site", *COMMANDS[2].split())[1]
    site.folder.rename(tmp_path / "elsewhere")
    assert "no withdrawal is known" in command("site", *COMMANDS[2].split())[1]
    assert "--again" in command("site", *COMMANDS[2].split(), "--home", "elsewhere")[1]
    assert command("site", *COMMANDS[2].split(), "--home", "mistyped")[0] == 2


def test_a_model_loads_only_the_plugins_that_are_allowed(site, tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text(
        "from gnnmed.models.linear import Linear\nclass Theirs(Linear): ..."
    )
    install_plugin(tmp_path, monkeypatch, "theirs", "theirs:Theirs")
    with (tmp_path / "study.toml").open("a") as study:
        study.write('\n[model]\nkind = "theirs"\n')
    saved(Files(tmp_path).study())
    del sys.modules["theirs"], architectures._plugins["theirs"]

    for words in [*COMMANDS[1:], f"{COMMANDS[2]} --plugin theirs"]:
        status, output = command("site", *words.split())
        assert status == 2 and "policy" in output and "theirs" in output
    with pytest.raises(InputError, match="does not allow: theirs"):
        Predictor("model")
    assert "theirs" not in sys.modules

    (site.folder / "policy.toml").write_text('plugins = ["theirs"]')
    assert command("site", *COMMANDS[2].split())[0] == 0
    shutil.rmtree(site.folder)
    assert command("site", *COMMANDS[2].split())[0] == 2
    assert command("site", *COMMANDS[2].split(), "--plugin", "theirs")[0] == 0
