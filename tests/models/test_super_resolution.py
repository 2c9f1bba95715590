import io
import json

import numpy as np
import pytest
import torch

from gnnmed.building import build_patients
from gnnmed.chunks import load_chunk
from gnnmed.cohort import load_cohort
from gnnmed.errors import InputError
from gnnmed.storage.model_file import load_model
from scenarios.learning import super_resolution
from support import Files, command


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resolutions")
    return Files(folder, super_resolution(folder, patients=90, points=60))


def test_a_site_with_coarse_scans_alone_gets_fine_connectomes(files, tmp_path):
    folder, settings = files.folder, [*files.settings, "privacy.epsilon=30", "training.steps=30"]
    options = [word for setting in settings for word in ("--set", setting)]
    paths = [folder / "study.toml", folder / "cohort.toml"]
    status, text = command("sim", "run", *paths, "--out", tmp_path, "--seed", 0, *options)
    assert status == 0, text
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["baseline_model"] == "bilinear"
    assert results["metrics"]["correlation"] > 0.5
    assert results["released"]["mae"] == pytest.approx(results["metrics"]["mae"], abs=0.1)

    cohort = (folder / "cohort.toml").read_text().replace('fine = "series/{id}.txt", ', "")
    (folder / "coarse.toml").write_text(cohort)
    network = load_model(tmp_path / "model.safetensors").network
    coarse = load_cohort(folder / "coarse.toml", network.study)
    patients = build_patients(network.study, [coarse], tmp_path / "store").patients
    graphs = network.prepare(load_chunk(patients, dense=True).graphs)
    assert not graphs.labelled.any()
    written = network.task.artefacts(network(graphs)[0], graphs, network.threshold)
    matrix = np.loadtxt(io.BytesIO(written[0][".connectome.csv"]), delimiter=",")
    assert (len(written), matrix.shape) == (90, (12, 12))
    assert np.array_equal(matrix, matrix.T)


def test_the_label_is_the_fine_connectome_and_the_graph_is_the_coarse_one(files):
    study = files.study()
    fine = files.study(
        "graph.kind=views", "target={column='diagnosis', classes=['control', 'case']}"
    )
    case, both = (files.patients(each)[0].stacked() for each in (study, fine))
    assert torch.equal(case["x"][0], both["x"][0, :6, :6])
    assert torch.equal(case["y"][0], both["x"][0, 6:][tuple(torch.triu_indices(12, 12, 1))])


def test_the_target_must_be_of_the_fine_atlas(files):
    with pytest.raises(InputError, match="fine view of 6 regions"):
        files.study("target.regions=6")
