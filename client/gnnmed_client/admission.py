"""Which of a site's patients a study would read, built into that study's own records."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from gnnmed.building import Built, build_patients
from gnnmed.cache import Cache
from gnnmed.cohort import Cohort, load_cohort
from gnnmed.errors import InputError, nearest
from gnnmed.records.survey import EACH_ROW, Survey
from gnnmed.study import Study
from gnnmed_client.approval import cost_of
from gnnmed_client.site import Site


@dataclass(frozen=True)
class _Admitted(Cohort):
    """A cohort at one site, less those whose budget the study would exceed."""

    site: str
    rows_of: list[str]
    affords: Callable[[str], bool]

    def survey(self, study: Study) -> Survey:
        survey = super().survey(study)
        places = {record.site for record in survey.records}
        for place in self.rows_of if not (survey.problems or study.include) else ():
            if place not in places:
                rule = f'No row is of the site "{place}". {nearest(place, places)}'
                raise InputError(rule, file=self.path, mend="Add the cohort again.")
        own = [r for r in survey.records if not self.rows_of or r.site in self.rows_of]
        survey.records = [replace(record, site=self.site) for record in own]
        survey.sift(lambda record: None if self.affords(record.patient) else "out of budget")
        if own and not survey.records:
            raise NobodyLeft("No patient is left: each is out of budget.")
        return survey


class NobodyLeft(InputError):
    pass


def choose_cohort(site: Site, name: str | None) -> str:
    cohorts = site.cohorts
    if not cohorts:
        raise InputError("The site has no cohort.", mend="Run `gnnmed site add-cohort FILE`.")
    if name is None and len(cohorts) > 1:
        mend = f"Choose with --cohort: {', '.join(cohorts)}."
        raise InputError("The site has several cohorts, and a study reads one.", mend=mend)
    if name is not None and name not in cohorts:
        raise InputError(f'No cohort is called "{name}". {nearest(name, cohorts)}')
    return name or next(iter(cohorts))


def build_records(site: Site, digest: str, study: Study, name: str) -> Built:
    """Call it within `Site.changing_records`. The files are copies that nothing later alters."""
    entry, policy = site.cohorts[name], site.policy
    file, data = Path(entry["file"]), entry["data"] and Path(entry["data"])
    cohort = load_cohort(file, study, data=data, withdrawn=site.ledger.has_withdrawn)
    if cohort.options.partition or (cohort.options.site and not entry["rows_of"]):
        rule = "This cohort now stands for several sites."
        raise InputError(rule, file=cohort.path, mend="Run `gnnmed site add-cohort` again.")
    if policy.same_patient_ids and cohort.options.patient == EACH_ROW:
        rule = "The policy keeps a budget for each patient, and this cohort has no ids."
        raise InputError(rule, file=cohort.path, place="patient", mend="Name a column of ids.")
    spent, cost = site.ledger.spender(by_patient=policy.same_patient_ids), cost_of(study)

    def affords(patient: str) -> bool:
        ids = cohort.options.ids_of(patient)
        return not study.private or spent(*ids).plus(cost).within(policy.lifetime)

    admitted = _Admitted(**vars(cohort), site=site.name, rows_of=entry["rows_of"], affords=affords)
    store = site.study_folder(digest) / "records"
    built = build_patients(study, [admitted], store, cache=Cache(site.folder / "cache"))
    for patient in built.patients:
        with patient.file.open("rb") as stream:
            os.fsync(stream.fileno())
    return built
