"""The privacy suite: what one patient can change, for every builder, task, model and query.

A study runs twice from one seed, with a patient and without. In the second run each site notes its
own clipped sums and then carries on with those of the first, which holds every request and all the
noise fixed. Each pair of sums may differ by the clip at most, and all that is sent must be the same
to the byte: if it is not, something leaves by another way than the private sum.
"""

from collections import defaultdict
from dataclasses import replace

import pytest

from gnnmed.building import build_patients
from gnnmed.graphs.base import builders
from gnnmed.models.base import architectures
from gnnmed.plan import Plan
from gnnmed.queries.base import queries
from gnnmed.splits import PARTS
from gnnmed.tasks.base import tasks
from gnnmed_client.door import Door
from gnnmed_sim.consortium import Consortium
from scenarios import scenarios
from support import RecordingGrid, first_fit

CLIP = 0.01
SHORT = ["training.steps=2", f"training.clip={CLIP}", "split.calibration=0.3", "split.test=0.25"]


def transcript(study, patients, sites, held=None):
    sums = defaultdict(list)

    class Probe(Door):
        def _sum(self, study, query, claim, arguments, clip):
            own = super()._sum(study, query, claim, arguments, clip)
            sums[self.site].append((query.name, clip, own))
            return (held or sums)[self.site][len(sums[self.site]) - 1][2].clone()

    with Consortium(study, patients, sites=sites, seed=0, door=Probe, grid=RecordingGrid) as run:
        run.run()
    sent = [
        {name: dict(record) for name, record in message.content.items()}
        for exchange in run.grid.exchanges
        for message in exchange
    ]
    return sums, sent


def check_neighbours(study, patients, without, first=None):
    """Remove every patient in turn, or those in `first` and then as many as some query needs."""
    sites = sorted({patient.site for patient in patients})
    sums, sent = transcript(study, patients, sites)
    largest = defaultdict(float)
    for done, patient in enumerate(dict.fromkeys([*(first or ()), *patients])):
        if first and done >= len(first) and all(largest.values()):
            break
        other_sums, other_sent = transcript(study, without(patient), sites, sums)
        assert other_sent == sent
        plan, part = Plan(study), study.part(patient.id, patient.site)
        for site in sites:
            for (query, clip, one), (*_, other) in zip(sums[site], other_sums[site], strict=True):
                read = site == patient.site and part in plan[query].claim.parts
                moved = float((one - other).norm()) / clip
                assert moved <= (1 if read else 0), (query, patient.id)
                largest[query] = max(largest[query], moved)
    assert all(largest.values()), f"Some queries read nobody, and so went untested: {largest}"
    return largest


def with_every_part(study, patients):
    """The study with the first salt that leaves no part empty."""
    for salt in map(str, range(100)):
        split = study.split.model_copy(update={"salt": salt})
        if {split.part(patient.id) for patient in patients} == set(PARTS):
            return study.model_copy(update={"split": split})
    pytest.fail("The scenario has too few patients.")


@pytest.mark.parametrize("name", scenarios())
def test_removing_a_patients_files(name, files_of, tmp_path):
    files = files_of(name)
    study = files.study(*SHORT)
    cohort, patients = files.cohort(study), files.patients(study)

    def without(patient):
        options = cohort.options.model_copy(update={"exclude": [patient.id]})
        rest = build_patients(study, [replace(cohort, options=options)], tmp_path).patients
        assert len(rest) == len(patients) - 1
        return rest

    check_neighbours(with_every_part(study, patients), patients, without)


@pytest.mark.parametrize("kind", architectures.kinds())
def test_removing_a_patient_from_each_model(kind, files_of):
    files, study = first_fit(files_of, *SHORT, f"model.kind={kind}")
    patients = files.patients(study)
    study = with_every_part(study, patients)
    fullest = {study.split.part(p.id): p for p in sorted(patients, key=lambda p: p.nbytes)}
    largest = check_neighbours(
        study, patients, lambda gone: [p for p in patients if p != gone], fullest.values()
    )
    assert largest["gradient"] > 0.99, "The clip never bit."


def test_every_kind_has_a_scenario(files_of):
    studies = [files_of(name).study() for name in scenarios()]
    assert {study.graph.kind for study in studies} == set(builders.kinds())
    assert {study.target.kind for study in studies} == set(tasks.kinds())
    assert {query for study in studies for query in Plan(study)} == set(queries())
