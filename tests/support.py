"""Helpers that several test files share."""

import contextlib
import io
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from gnnmed.building import build_patients
from gnnmed.cli import main
from gnnmed.cohort import load_cohort
from gnnmed.errors import InputError
from gnnmed.models.base import architectures
from gnnmed.network import Network
from gnnmed.privacy.noise import SecretRandom
from gnnmed.study import load_study
from gnnmed_client.door import Door
from gnnmed_sim.grid import LocalGrid
from scenarios import scenarios

ROOT = Path(__file__).parents[1]


@dataclass
class Files:
    """A folder with `study.toml` and `cohort.toml`."""

    folder: Path
    settings: tuple = ()

    def study(self, *settings):
        return load_study(self.folder / "study.toml", settings=[*self.settings, *settings])

    def cohort(self, study):
        return load_cohort(self.folder / "cohort.toml", study)

    def patients(self, study):
        return build_patients(study, [self.cohort(study)], self.folder / "store").patients


def first_fit(files_of, *settings):
    """The first scenario whose study is still valid with `settings`. Connectomes come first."""
    for name in sorted(scenarios(), key=lambda name: name != "connectome_repeated_scans"):
        with contextlib.suppress(InputError):
            return files_of(name), files_of(name).study(*settings)
    pytest.fail(f"No scenario accepts {settings}.")


def random_network(study):
    """A network with no weight at zero, so that every gradient is alive."""
    torch.manual_seed(0)
    network = Network(study)
    with torch.no_grad():
        for weights in network.parameters():
            weights += 0.1 * torch.randn_like(weights)
    return network


def real_data(name):
    folder = Path(os.environ.get("GNNMED_DATA", "")) / name
    if "GNNMED_DATA" not in os.environ or not folder.is_dir():
        pytest.skip(f"Set GNNMED_DATA to a folder that holds {name}/.")
    return folder


def command(*arguments):
    """Run `gnnmed` in this process. Gives the exit status and all that it printed."""
    output = io.StringIO()
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        pytest.raises(SystemExit) as ended,
    ):
        main([str(argument) for argument in arguments])
    return ended.value.code, output.getvalue()


class NoNoise(SecretRandom):
    def normal(self, count):
        return torch.zeros(count, dtype=torch.float64)


def noiseless_door(*arguments, random):
    return Door(*arguments, random=NoNoise())


class RecordingGrid(LocalGrid):
    """Keeps each message with its reply."""

    def __init__(self, app, nodes):
        super().__init__(app, nodes)
        self.exchanges = []

    def deliver(self, message):
        reply = super().deliver(message)
        self.exchanges.append((message, reply))
        return reply


def auc(fold):
    return fold.study.target.metrics(fold.predictions)["auc"]


def install_plugin(folder, monkeypatch, kind, value):
    """Make `value`, whose code is in `folder`, the installed model `kind` for one test."""
    (about := folder / f"{kind}-1.dist-info").mkdir()
    (about / "METADATA").write_text(f"Name: {kind}\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[gnnmed.models]\n{kind} = {value}\n")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(architectures, "_plugins", {})
