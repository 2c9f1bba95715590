"""A GPU gives the sums that the CPU does. Without one, only the way back to the CPU is tested."""

import logging

import pytest
import torch

from gnnmed.models.base import architectures
from gnnmed_client.door import Door
from gnnmed_sim.consortium import Consortium
from scenarios import scenarios
from support import first_fit

SHORT = ["training.steps=2", "training.clip=0.01"]
TIES = {"graph_unet", "siamese", "triplet", "contour"}
"""They choose among values that start out equal, and each device breaks such ties its own way."""
ONLY_ON_CPU = "grid_sampler_2d_backward_cuda does not have a deterministic implementation"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA GPU.")


def compare_devices(study, patients):
    """Each run carries on from the CPU's sums, so that both get the same requests."""
    sums = {"cpu": [], "auto": []}
    for device, found in sums.items():

        class Probe(Door):
            def _sum(self, study, query, claim, arguments, clip, found=found):
                found.append((super()._sum(study, query, claim, arguments, clip), clip, query.name))
                return sums["cpu"][len(found) - 1][0].clone()

        chosen = study.model_copy(update={"device": device})
        with Consortium(chosen, patients, seed=0, door=Probe) as consortium:
            consortium.run()
    for (expected, clip, query), (found, *_) in zip(sums["cpu"], sums["auto"], strict=True):
        assert found.device.type == "cpu"
        if not {study.model.kind, study.target.kind} & TIES:
            assert (found - expected).norm() <= 0.01 * clip, query


@needs_gpu
@pytest.mark.parametrize("kind", architectures.kinds())
def test_each_model(kind, files_of, caplog):
    files, study = first_fit(files_of, *SHORT, f"model.kind={kind}")
    compare_devices(study, files.patients(study))
    assert all(ONLY_ON_CPU in message for message in caplog.messages)


@needs_gpu
@pytest.mark.parametrize("name", scenarios())
def test_each_scenario(name, files_of, caplog):
    study = files_of(name).study(*SHORT)
    compare_devices(study, files_of(name).patients(study))
    assert all(ONLY_ON_CPU in message for message in caplog.messages)


def test_a_failing_gpu_costs_no_patient(files_of, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("out of memory")

    study = files_of("connectome").study(*SHORT)
    patients = files_of("connectome").patients(study)
    monkeypatch.setattr("gnnmed_client.workbench.has_gpu", lambda: True)
    monkeypatch.setattr("gnnmed.network.Network.to", fail)
    with caplog.at_level(logging.WARNING, "gnnmed.site"):
        compare_devices(study, patients)
    assert len(caplog.messages) == 3
    assert all("fails on the GPU" in message for message in caplog.messages)
