import pytest

from deployed import deployed
from scenarios.connectomes import write_connectomes


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    write_connectomes(folder, patients=36)
    return folder


@pytest.fixture
def run(data, tmp_path):
    """Three sites that have joined a running coordinator. They are not running themselves."""
    with deployed(tmp_path, data / "study.toml", data / "cohort.toml") as federation:
        federation.study = data / "study.toml"
        yield federation
