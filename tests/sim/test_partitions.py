from collections import Counter

import numpy as np
import pytest

from gnnmed.errors import InputError
from gnnmed.records.partition import Partition
from gnnmed_sim.partitions import partition
from scenarios.connectomes import write_connectomes
from support import Files


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    files = Files(tmp_path_factory.mktemp("cohort"))
    write_connectomes(files.folder, patients=240, sites=2, site_effect=1.5)
    return files.patients(files.study())


def deal(patients, **options):
    return partition(patients, Partition(**options), dense=True)


def spread(dealt, value):
    """The standard deviation, over patients, of the mean of `value` at their site."""
    values, sites = np.array(value, float), np.array([patient.site for patient in dealt])
    return np.std([values[sites == site].mean() for site in sites])


@pytest.mark.parametrize("by", ["random", "label", "size", "feature"])
def test_everyone_is_dealt_once_and_no_site_is_empty(patients, by):
    dealt = deal(patients, sites=100, by=by, alpha=0.05)
    assert [patient.id for patient in dealt] == [patient.id for patient in patients]
    assert len({patient.site for patient in dealt}) == 100
    assert dealt == deal(patients, sites=100, by=by, alpha=0.05)
    assert dealt != deal(patients, sites=100, by=by, alpha=0.05, seed=1)


def test_each_kind_skews_what_it_names(patients):
    even = deal(patients, sites=6)
    labels = [int(patient.stacked()["y"]) for patient in patients]
    scanners = [patient.site == "site1" for patient in patients]
    assert set(Counter(patient.site for patient in even).values()) == {40}
    assert max(Counter(p.site for p in deal(patients, sites=6, by="size")).values()) > 70
    assert spread(deal(patients, sites=6, by="label", alpha=0.1), labels) > 3 * spread(even, labels)
    assert spread(deal(patients, sites=6, by="feature"), scanners) > 3 * spread(even, scanners)


def test_too_many_sites(patients):
    with pytest.raises(InputError, match="240 patients cannot fill 241 sites"):
        deal(patients, sites=241)
