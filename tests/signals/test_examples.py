import json

import pandas as pd
import pytest

from deployed import over_the_link
from support import ROOT, command, real_data

SIZES = {
    "eeg_schizophrenia": (84, 84),
    "eeg_arithmetic": (24, 48),
    "eeg_motor": (1, 32),
    "ptbxl": (466, None),
    "sleep": (16, 10101),
    "skeleton": (10, 600),
}


@pytest.mark.parametrize("name", SIZES)
def test_an_example_runs_on_the_files_as_published(name, tmp_path):
    files = [ROOT / "examples" / name / f"{part}.toml" for part in ("study", "cohort")]
    options = ["--data", real_data(name), "--out", tmp_path, "--set", "training.steps=2"]
    status, output = command("sim", "run", *files, *options, "--folds", 2)
    assert status == 0, output
    patients, cases = SIZES[name]
    assert json.loads((tmp_path / "results.json").read_text())["patients"] == patients
    assert cases in (None, len(pd.read_csv(tmp_path / "predictions.csv")))


def test_real_eeg_over_the_hospital_link(tmp_path):
    example, cohort = ROOT / "examples" / "eeg_arithmetic", tmp_path / "cohort.toml"
    text = (example / "cohort.toml").read_text().partition("[partition]")[0]
    cohort.write_text(f'site = "place"\n{text}place = {{ from = "id", cut = "^." }}\n')
    data, settings = real_data("eeg_arithmetic"), ["training.steps=2"]
    results = over_the_link(
        tmp_path, example / "study.toml", cohort, data=data, settings=settings, largest_epsilon=8
    )
    assert len(results["released_by_site"]) == 3
    assert len(results["biomarkers"]["z"]) == 19


def test_seizure_detection_over_the_hospital_link(files_of, tmp_path):
    folder = files_of("seizures").folder
    settings = ["training.steps=2", "split.test=0.4"]
    results = over_the_link(
        tmp_path, folder / "study.toml", folder / "cohort.toml", settings=settings
    )
    assert {"event_sensitivity", "false_alarms_per_hour"} <= set(results["released"])
    assert (tmp_path / "out" / "model.safetensors").exists()
