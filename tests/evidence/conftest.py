import json

import pytest

from gnnmed_sim.outputs import write_outputs
from gnnmed_sim.simulation import built_cohorts, simulate
from scenarios.connectomes import write_connectomes
from support import Files

SEX = ('variables.sex.categories=["female", "male"]', 'evaluation.subgroups=["sex"]')


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """Files of 700 patients with three planted `regions`, and the patients `built` from them."""
    files = Files(tmp_path_factory.mktemp("planted"), SEX)
    write_connectomes(files.folder, patients=700, regions=16, points=60, effect=1.0)
    files.regions = json.loads((files.folder / "truth.json").read_text())["planted_regions"]["case"]
    files.built = files.patients(files.study())
    return files


@pytest.fixture(scope="session")
def finished(planted, tmp_path_factory):
    """A simulation of those patients, and the folder of its outputs."""
    out, study = (
        tmp_path_factory.mktemp("finished"),
        planted.study(
            "split.test=0.4",
            "split.calibration=0.3",
            "privacy.epsilon=8",
            "uncertainty.coverage=0.95",
        ),
    )
    with built_cohorts(study, [planted.folder / "cohort.toml"]) as built:
        simulation = simulate(study, built, seed=0)
        write_outputs(simulation, out)
    return simulation, out
