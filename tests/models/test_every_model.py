"""What holds for every registered model, on the first scenario that it accepts.

tests/privacy checks each model's gradients against a plain loop, and its sensitivity.
"""

import copy
import subprocess
import sys

import pytest
import torch

from gnnmed.chunks import groups, load_chunk
from gnnmed.models.base import architectures
from gnnmed.patients import Patient, save_graphs
from gnnmed.storage.model_file import SavedModel, guarantee, load_model, save_model
from gnnmed.terminal.catalogue import catalogue
from gnnmed_sim.consortium import Consortium
from support import ROOT, command, first_fit, random_network

KINDS = architectures.kinds()
BRIEF = [
    "privacy.epsilon=30",
    "training.steps=15",
    "split.test=0.25",
    "split.calibration=0.05",
    "explanation.group=false",
    "evaluation.by_site=false",
]
LONGER = {"contour_gcn": ["training.steps=50"]}
"""An outline must travel to its object before it can tell two objects apart."""


@torch.no_grad()
def outputs(network, patients):
    """Each chunk's outputs and its prepared graphs."""
    for group in groups(patients, batched=network.batched):
        graphs = network.prepare(load_chunk(group, dense=network.layout.dense).graphs)
        yield network.eval()(graphs)[0], graphs


def first_case(patient, dense):
    graphs = load_chunk([patient], dense=True).graphs if dense else patient.graphs()[0]
    return graphs.apply(lambda values: values[0]) if dense else graphs


def distance(one, other):
    return float((one.float() - other.float()).abs().sum()) if one.shape == other.shape else 0.0


def planted(study, patients, folder):
    """A cohort of two kinds of patient: noisy copies of two real ones whose labels differ."""
    dense = study.layout.dense
    one, *rest = (first_case(patient, dense) for patient in patients)
    pair = [one, max(rest, key=lambda case: distance(case.y, one.y))]
    random, cohort = torch.Generator().manual_seed(0), []
    for number in range(64 if dense else 24):
        case = copy.copy(pair[number % 2])
        case.x = case.x + 0.2 * case.x.std() * torch.randn(case.x.shape, generator=random)
        if not dense and not study.target.per_node:  # Two whole scans differ too little.
            case.x += case.x.std() * (2 * (number % 2) - 1)
        save_graphs(folder / f"{number}", [case], dense=dense)
        cohort.append(Patient(f"{number}", f"site{number % 3}", folder / f"{number}", 1))
    return cohort, pair


@pytest.mark.parametrize("kind", KINDS)
def test_learns_a_planted_signal_in_private_and_is_saved_whole(kind, files_of, tmp_path):
    files, study = first_fit(files_of, *BRIEF, *LONGER.get(kind, []), f"model.kind={kind}")
    cohort, pair = planted(study, files.patients(study), tmp_path)
    with Consortium(study, cohort, seed=0) as consortium:
        network = consortium.run().network
        assert consortium.epsilon() <= 30

    tested = [patient for patient in cohort if study.part(patient.id, patient.site) == "test"]
    wins = []
    for patient in tested:
        ((found, graphs),) = outputs(network, [patient])
        false = copy.copy(graphs)
        if study.target.per_node:  # The same labels, dealt to other nodes.
            false.y = graphs.y[torch.randperm(len(graphs.y), generator=torch.manual_seed(0))]
        else:
            false.y = pair[1 - int(patient.id) % 2].y.view_as(graphs.y)
        wins.append(bool(study.target.loss(found, graphs) < study.target.loss(found, false)))
    assert {int(patient.id) % 2 for patient in tested} == {0, 1}
    assert sum(wins) >= max(4, 0.9 * len(wins))

    save_model(tmp_path / "model", SavedModel(study, network, guarantee(study)))
    loaded = load_model(tmp_path / "model").network
    for (one, _), (other, _) in zip(outputs(network, tested), outputs(loaded, tested), strict=True):
        assert torch.equal(one, other)


@pytest.mark.parametrize("kind", KINDS)
def test_running_changes_nothing_in_the_model(kind, files_of):
    files, study = first_fit(files_of, f"model.kind={kind}")
    network, (first, second, *_) = random_network(study), files.patients(study)
    ((before, _),) = outputs(copy.deepcopy(network), [second])
    network.train().loss(network.prepare(load_chunk([first], dense=study.layout.dense).graphs))
    ((after, _),) = outputs(network, [second])
    assert torch.equal(before, after)


@pytest.mark.parametrize("kind", [k for k, kind in KINDS.items() if "dropout" in kind.model_fields])
def test_dropout_acts_in_training_only(kind, files_of):
    files, study = first_fit(files_of, f"model.kind={kind}", "model.dropout=0.5")
    network = random_network(study)
    ((steady, graphs),) = outputs(network, files.patients(study)[:1])
    assert torch.equal(network(graphs)[0], steady)
    assert not torch.equal(network.train()(graphs)[0], steady)


def test_the_listing_is_of_the_registered_models():
    expected = [(k, kind.accepts, (kind.__doc__ or "").split("\n")[0]) for k, kind in KINDS.items()]
    assert catalogue() == expected
    assert all(summary for *_, summary in expected)
    status, text = command("models")
    assert status == 0
    assert all(kind in text for kind in KINDS)


def test_the_listing_imports_no_torch():
    code = "import sys, gnnmed.terminal.catalogue as c; c.models(); exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_the_manual_has_every_model():
    manual = (ROOT / "docs/models.md").read_text(encoding="utf-8")
    assert [kind for kind in KINDS if f"| `{kind}` |" not in manual] == []


def test_a_model_that_does_not_fit_is_refused(files_of, tmp_path):
    study, cohort = (files_of("connectome").folder / f"{name}.toml" for name in ("study", "cohort"))
    for kind, need in [("dcrnn", "over time"), ("fusion", "views"), ("gsr_net", "super_res")]:
        settings = ["--out", tmp_path, "--set", f"model.kind={kind}"]
        status, text = command("sim", "run", study, cohort, *settings)
        assert status == 2
        assert need in text
