"""`gnnmed sim run`, as a user sees it."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from gnnmed.predictions import predict
from gnnmed.storage.model_file import load_model
from scenarios.connectomes import write_connectomes
from support import ROOT, Files, command, real_data


def run(folder, *arguments):
    files = [folder / "study.toml", folder / "cohort.toml"]
    return command("sim", "run", *files, "--out", folder / "out", *arguments)


def results(folder):
    return json.loads((folder / "out/results.json").read_text())


@pytest.fixture
def folder(tmp_path):
    write_connectomes(tmp_path, patients=30)
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_outputs_agree_with_each_other(tmp_path, classes):
    write_connectomes(tmp_path, patients=300, classes=classes, effect=1.5)
    status, text = run(tmp_path, "--folds", 3, "--seed", 1)
    assert status == 0, text
    figures, rows = results(tmp_path), pd.read_csv(tmp_path / "out/predictions.csv")
    assert (figures["patients"], figures["sites"], rows["patient"].nunique()) == (300, 3, 300)
    assert 2.999 < figures["privacy"]["epsilon"] <= 3
    names = figures["study"]["target"]["classes"]
    auc = np.mean([roc_auc_score(rows["label"] == name, rows[f"p_{name}"]) for name in names])
    assert figures["metrics"]["auc"] == pytest.approx(auc, abs=1e-3)
    assert auc > 0.8
    assert figures["released"]["auc"] == pytest.approx(auc, abs=0.15)
    covered = [row.label in row.set.split("|") for row in rows.itertuples()]
    assert figures["metrics"]["coverage"] == pytest.approx(np.mean(covered))

    model = load_model(tmp_path / "out/model.safetensors")
    assert model.guarantee["private"] is False
    again = predict(model.network, Files(tmp_path).patients(model.study)).set_index("patient")
    first = rows[rows["fold"] == 0].set_index("patient")
    np.testing.assert_allclose(again.loc[first.index, "p_control"], first["p_control"], atol=1e-5)


def test_only_a_seed_makes_a_run_repeat(folder):
    def predictions(*arguments):
        assert run(folder, *arguments)[0] == 0
        return (folder / "out/predictions.csv").read_text()

    assert predictions("--seed", 4) == predictions("--seed", 4)
    assert predictions() != predictions()
    assert results(folder)["privacy"]["private"] is True


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        (
            "study.toml",
            "epsilon",
            "epsilom",
            'privacy: Unknown key "epsilom". Did you mean "epsilon"',
        ),
        ("study.toml", '"connectome"', '"conectome"', 'Did you mean "connectome"'),
        ("study.toml", "delta", 'noise = "shard"\ndelta', 'privacy.noise: Unknown value "shard"'),
        ("study.toml", "3.0", "-1", "privacy.epsilon: Input should be greater"),
        ("study.toml", "3.0", "nan", "privacy.epsilon"),
        ("study.toml", "[graph]", "[graph", "not valid TOML"),
        ("study.toml", "atlas.nii.gz", "absent.nii.gz", 'graph.atlas: "absent.nii.gz" is not in'),
        ("study.toml", "regions = 12", "regions = 13", "12 regions, not 13"),
        ("study.toml", "delta", "tolerate = 3\ndelta", "there are only 3"),
        ("cohort.toml", "files", "fils", 'Did you mean "files"'),
        ("cohort.toml", "files", 'holds = "matrices"\nfiles', 'Did you mean "matrix"'),
        ("cohort.toml", '"id"', '"idd"', 'Did you mean "id"'),
        ("cohort.toml", "files", 'exclude = ["p0001"]\nfiles', 'No patient has the id "p0001"'),
        ("patients.csv", ",control,", ",contrl,", 'Did you mean "control"'),
    ],
)
def test_bad_input_is_named(folder, file, old, new, said):
    edit(folder / file, old, new)
    status, text = run(folder)
    assert status == 2
    assert said in text
    assert not (folder / "out/results.json").exists()


def test_broken_files_stop_the_run_unless_they_are_skipped(folder):
    cut = folder / "series/p00002.txt"
    cut.write_text(cut.read_text()[:-30])
    (folder / "series/p00003.txt").unlink()
    status, text = run(folder)
    assert status == 2
    assert all(word in text for word in ("p00002.txt", "p00003.txt", "--skip-broken"))
    assert run(folder, "--skip-broken")[0] == 0
    assert results(folder)["patients"] == 28


@pytest.mark.parametrize("mend", ['exclude = ["p00004"]', 'merge = { "p00004" = "p00001" }'])
def test_one_scan_under_two_ids_stops_the_run(folder, mend):
    series = np.loadtxt(folder / "series/p00001.txt")
    np.savetxt(folder / "series/p00004.txt", series, fmt="%.6f", delimiter="\t", header="copy")
    status, text = run(folder, "--skip-broken")
    assert status == 2
    assert mend in text
    edit(folder / "cohort.toml", "files", f"{mend}\nfiles")
    assert run(folder)[0] == 0
    assert results(folder)["patients"] == 29


def test_ready_matrices_give_what_their_series_do(folder):
    def chances():
        assert run(folder, "--seed", 0)[0] == 0
        return pd.read_csv(folder / "out/predictions.csv")["p_case"]

    from_series = chances()
    for path in (folder / "series").iterdir():
        np.savetxt(path, np.corrcoef(np.loadtxt(path).T))
    assert 'holds = "matrix"' in run(folder)[1]
    edit(folder / "cohort.toml", "files", 'holds = "matrix"\nfiles')
    np.testing.assert_allclose(chances(), from_series, atol=1e-3)


def test_users_text_stays_text(folder):
    table = folder / "patients.csv"
    table.write_text(table.read_text().replace("site1", "=<script>$x$").replace("site2", "=2"))
    assert run(folder, "--folds", 2)[0] == 0
    assert "=<script>" not in (folder / "out/report.html").read_text()
    assert "'=<script>$x$" in set(pd.read_csv(folder / "out/predictions.csv")["site"])


WATCHED_DEMO = """
import sys

def forbid(event, arguments):
    if event in {"socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"}:
        print("NETWORK", event, arguments)
        raise PermissionError(event)

sys.addaudithook(forbid)
from gnnmed.cli import main
main(["demo"])
"""


def test_the_demo_opens_no_connection(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", WATCHED_DEMO], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "NETWORK" not in done.stdout
    assert "synthetic" in done.stdout
    assert "synthetic" in (tmp_path / "demo/report.html").read_text()
    assert json.loads((tmp_path / "demo/results.json").read_text())["metrics"]["auc"] > 0.7


def test_help_imports_no_torch():
    code = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))\n"
    code += "from gnnmed.cli import main; main(['sim', '--help'])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split()[-1] == "False"


def test_abide(tmp_path):
    example, data = ROOT / "examples/abide", real_data("abide")
    arguments = ["sim", "run", example / "study.toml", "--data", data, "--out", tmp_path / "out"]
    status, text = command(*arguments, example / "cohort.toml", "--seed", 0, "--folds", 2)
    assert status == 0, text
    figures = results(tmp_path)
    assert (figures["patients"], figures["sites"]) == (1034, 20)
    assert figures["metrics"]["auc"] > 0.6

    careless = (example / "cohort.toml").read_text().replace("exclude", "# exclude")
    (tmp_path / "cohort.toml").write_text(careless)
    status, text = command(*arguments, tmp_path / "cohort.toml")
    assert status == 2
    assert '"50286" has the same scan as patient "50279"' in text
