"""The examples of tables and targets read the public data as it is published."""

import pytest

from gnnmed.cohort import load_cohort
from gnnmed.study import load_study
from support import ROOT, real_data


@pytest.mark.parametrize(
    ("example", "folder", "patients", "sites"),
    [
        ("heart", "heart", 920, 4),
        ("tcga_brca", "tcga_brca", 1088, 6),
        ("abide_age", "abide", 1034, 20),
    ],
)
def test_every_patient_has_a_site_a_label_and_values_in_range(example, folder, patients, sites):
    data, files = real_data(folder), ROOT / "examples" / example
    study = load_study(files / "study.toml", data=data)
    records, _ = load_cohort(files / "cohort.toml", study, data=data).records(study)
    assert len({record.patient for record in records}) == patients
    assert len({record.site for record in records}) == sites
    for record in records:
        assert study.target.encode(record) is not None
        for name, variable in study.variables.items():
            variable.read(record, name)
