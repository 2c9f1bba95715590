from functools import cache

import pytest

from scenarios.connectomes import write_connectomes
from support import Files

QUICK = ("evaluation.by_site=false", "explanation.group=false", "uncertainty.unfamiliar=false")


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Gives the files and patients of a synthetic cohort that is large enough to learn from."""

    @cache
    def write(site_effect=0.0):
        folder = tmp_path_factory.mktemp("sites")
        sizes = {"sites": 5, "patients": 400, "regions": 16, "points": 80, "planted": 4}
        write_connectomes(folder, **sizes, effect=0.6, site_effect=site_effect)
        variables = ("variables.age.range=[0, 100]", 'variables.sex.categories=["female", "male"]')
        files = Files(folder, (*QUICK, *variables))
        return files, files.patients(files.study())

    return write
