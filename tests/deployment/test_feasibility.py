"""Inclusion criteria, and the census."""

import csv

import pytest

from gnnmed.errors import InputError
from gnnmed_sim.consortium import Consortium
from scenarios.connectomes import write_connectomes
from support import Files, command, noiseless_door

VARIABLES = ["variables.age.range=[0, 100]", 'variables.sex.categories=["female", "male"]']


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Some ages and diagnoses are missing."""
    folder = tmp_path_factory.mktemp("feasibility")
    write_connectomes(folder, patients=60)
    with (folder / "patients.csv").open() as table:
        rows = list(csv.DictReader(table))
    for row in rows[:5]:
        row["age"] = ""
    for row in rows[3:10]:
        row["diagnosis"] = ""
    with (folder / "patients.csv").open("w") as table:
        csv.writer(table).writerows([rows[0], *(row.values() for row in rows)])
    return Files(folder), rows


def test_only_patients_who_meet_every_criterion_are_built(files):
    files, rows = files
    study = files.study("include.age={least = 30, most = 60}", 'include.sex.among=["Female"]')
    wanted = [r["id"] for r in rows if r["sex"] == "female" and 30 <= int(r["age"] or 0) <= 60]
    assert 0 < len(wanted) < 30 and [patient.id for patient in files.patients(study)] == wanted
    with pytest.raises(InputError, match="not a number"):
        files.patients(files.study("include.sex.least=1"))
    with pytest.raises(InputError, match="Give either"):
        files.study("include.age={}")


def test_without_noise_a_census_is_the_true_table(files):
    files, rows = files
    study = files.study("census=true", *VARIABLES)
    with Consortium(study, files.patients(study), door=noiseless_door) as run:
        table = run.run().released["census"]["table"]
        assert run.epsilon() == pytest.approx(3, rel=1e-6)
    counts = {(row["column"], row["value"]): round(row["patients"]) for row in table}
    assert (counts["diagnosis", "missing"], counts["age", "missing"]) == (7, 5)
    assert counts["diagnosis", "case"] == sum(row["diagnosis"] == "case" for row in rows)
    assert counts["sex", "male"] == sum(row["sex"] == "male" for row in rows)
    assert counts["age", "25 to 50"] == sum(25 <= int(row["age"] or 0) < 50 for row in rows)
    assert sum(counts.values()) == 3 * 60


def test_a_census_can_be_rehearsed(files, tmp_path):
    study, cohort = (files[0].folder / f"{name}.toml" for name in ("study", "cohort"))
    status, output = command("sim", "run", study, cohort, "--out", tmp_path, "--set", "census=true")
    assert status == 0 and "GIVE OR TAKE" in output
    assert sorted(file.name for file in tmp_path.iterdir()) == ["report.html", "results.json"]
