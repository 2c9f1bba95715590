import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side, one to a core.

from functools import cache

import pytest

from scenarios import scenarios
from support import Files


@pytest.fixture(scope="session")
def files_of(tmp_path_factory):
    """Gives a scenario's files by name. They are shared, so a test must not change them."""

    @cache
    def write(name):
        folder = tmp_path_factory.mktemp(name)
        return Files(folder, tuple(scenarios()[name](folder) or ()))

    return write
