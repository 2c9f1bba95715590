"""`gnnmed site check`"""

import gzip
import json
import shutil
import tomllib

import numpy as np
import pytest

from scenarios.connectomes import write_connectomes
from support import command


@pytest.fixture
def folder(tmp_path):
    write_connectomes(tmp_path)
    return tmp_path


def check(folder, *more, study=True):
    more += ("--study", folder / "study.toml") if study else ()
    status, output = command("site", "check", folder / "cohort.toml", "--json", *more)
    return status, json.loads(output)


def test_every_problem_is_listed_at_once(folder):
    series = sorted((folder / "series").iterdir())
    series[0].unlink()
    np.savetxt(series[1], np.loadtxt(series[1]).T)
    np.savetxt(series[2], np.loadtxt(series[2])[:, :9])
    series[3].write_text(series[3].read_text()[:-40])
    shutil.copy(series[4], series[5])
    lines = (folder / "patients.csv").read_text().splitlines()
    for row, column, text in [(7, 2, "<b>autsm"), (8, 3, "430")]:
        cells = lines[row].split(",")
        lines[row] = ",".join([*cells[:column], text, *cells[column + 1 :]])
    lines[9] += ",stray"
    (folder / "patients.csv").write_text("\n".join(lines))
    with (folder / "study.toml").open("a") as study:
        study.write("[variables]\nage.range = [0, 120]\nweight.range = [1, 300]\n")

    status, found = check(folder, "--page", folder / "check.html")
    problems = [" ".join(map(str, problem.values())) for problem in found["problems"]]
    expected = [
        ("cohort.toml", 'no column "weight"'),
        ("row 10", "6 cells"),
        ("row 8", "is not a class"),
        ("row 9", "outside 0 to 120"),
        (series[0].name, "row 2"),
        (series[1].name, "transposed"),
        (series[2].name, "9 columns"),
        (series[3].name, "cut short"),
        ("row 7", "same scan"),
    ]
    assert (status, len(problems)) == (2, len(expected)), problems
    for words in expected:
        assert any(all(word in problem for word in words) for problem in problems), words
    page = (folder / "check.html").read_text()
    assert "&lt;b&gt;autsm" in page
    assert "<b>autsm" not in page
    assert page.count("<img") == 4
    assert (folder / "check.html").stat().st_mode & 0o077 == 0


def test_without_a_study_the_files_are_opened(folder):
    assert check(folder, study=False)[0] == 0
    series = sorted((folder / "series").iterdir())
    cohort = folder / "cohort.toml"
    cohort.write_text(cohort.read_text().replace(series[0].suffix, ".gz"))
    for file, content in zip(series[1:], [series[2], *series[2:]], strict=False):
        packed = gzip.compress(content.read_bytes(), mtime=0)
        file.with_suffix(".gz").write_bytes(packed[:-20] if file == series[-1] else packed)
    status, found = check(folder, study=False)
    assert (status, found["patients"]) == (2, 12)
    for problem, words in zip(found["problems"], ["No such", "same files", "cut"], strict=True):
        assert words in problem["rule"]


@pytest.mark.parametrize(
    ("name", "figures"), [("table_population", 2), ("volume", 4), ("skeleton", 4)]
)
def test_the_page_draws_each_form_of_graph(name, figures, files_of, tmp_path):
    files = files_of(name)
    study = tmp_path / "study.toml"
    model = '\n[model]\nkind = "population_gcn"\nlinks = ["sex"]' * (name == "table_population")
    study.write_text((files.folder / "study.toml").read_text() + model)
    arguments = ("--study", study, "--data", files.folder, "--page", tmp_path / "page.html")
    status, output = command("site", "check", files.folder / "cohort.toml", *arguments)
    assert status == 0, output
    assert (tmp_path / "page.html").read_text().count("<img") == figures


def test_a_draft_finds_the_ids_and_the_files_and_overwrites_nothing(folder):
    arguments = ("--study", folder / "study.toml", "--draft", folder / "cohort.toml")
    before = (folder / "cohort.toml").read_text()
    assert command("site", "check", folder / "patients.csv", *arguments)[0] == 2
    assert (folder / "cohort.toml").read_text() == before
    (folder / "cohort.toml").unlink()
    assert command("site", "check", folder / "patients.csv", *arguments)[0] == 0
    status, found = check(folder)
    assert (status, found["patients"]) == (0, 12)


def test_a_draft_guesses_no_meaning_and_keeps_text_as_text(folder):
    table = folder / "odd.csv"
    table.write_text('nr,Diagnosis\nx,"x\nskip_broken = true"\ny,1\nz,-999')
    status, output = command("site", "check", table, "--study", folder / "study.toml")
    assert status == 0
    assert tomllib.loads(output) == {"table": "odd.csv", "missing": ["-999"], "columns": {}}
    assert '# diagnosis = { from = "diagnosis", values = { 1 = "?"' in output
