"""A saved model, put to work on a site's own files. Nothing here is private, or leaves the site.

model = Predictor("model.safetensors")
patients = model.read("new/cohort.toml")
table = model.predict(patients)
regions, edges, features = model.explain(patients)
"""

import os
import re
import weakref
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from gnnmed.adaptation.local import each_site
from gnnmed.adaptation.site import ANY_SITE
from gnnmed.building import build_patients
from gnnmed.cohort import Cohort, CohortFile, Withdrawn, load_cohort
from gnnmed.errors import InputError
from gnnmed.estimates import Estimates, from_predictions
from gnnmed.explanations.tables import Explanations, explain
from gnnmed.patients import Patient
from gnnmed.predictions import artefacts, predict
from gnnmed.records.record import Record
from gnnmed.records.survey import Survey
from gnnmed.sections.assessment import Method
from gnnmed.storage.model_file import load_model
from gnnmed.study import Study
from gnnmed.terminal.stopping import scratch_folder
from gnnmed.uncertainty.conformal import exact_threshold

Source = str | os.PathLike[str]

_READERS: "weakref.WeakValueDictionary[Path, Predictor]" = weakref.WeakValueDictionary()


class Predictor:
    def __init__(
        self, model: Source, *, plugins: Collection[str] = (), withdrawn: Withdrawn | None = None
    ) -> None:
        """The model may load only `plugins`, and no file of a `withdrawn` patient is opened."""
        self.study, self.network, self.guarantee = load_model(Path(model), plugins)
        self._withdrawn = withdrawn
        if self.study.census:
            raise InputError("The study was a census, and trained no model.", file=Path(model))
        self.notes: list[str] = []
        """What `read` left out, or had to do without."""
        self._store = (stack := ExitStack()).enter_context(scratch_folder())
        weakref.finalize(self, stack.close)
        _READERS[self._store] = self

    def read(
        self,
        *sources: Source,
        data: Source | None = None,
        site: str | None = None,
        skip_broken: bool = False,
    ) -> list[Patient]:
        """The patients of cohort files, whose labels are optional, or of one scan each.

        `site` is the name that the site had in the study, which picks its harmonisation.
        """
        paths, folder = [Path(source) for source in sources], Path(data) if data else None
        if not paths:
            raise InputError("There is nothing to read.", mend="Name a cohort file, or scans.")
        files = [path for path in paths if path.suffix.lower() == ".toml"]
        cohorts = [
            self._lenient(load_cohort(path, self.study, data=folder, withdrawn=self._withdrawn))
            for path in files
        ]
        if scans := [path for path in paths if path not in files]:
            cohorts.append(self._of_scans(scans))
        built = build_patients(
            self.study, cohorts, self._store, skip_broken=skip_broken, distinct=False
        )
        self.notes += [f"Rows left out, {why}: {rows}." for why, rows in built.left_out.items()]
        self.notes += map(str, [*built.skipped, *built.notes])
        patients = [replace(patient, site=site or patient.site) for patient in built.patients]
        if twice := [key for key, n in Counter((p.id, p.site) for p in patients).items() if n > 1]:
            raise InputError(f'Two patients at {site} would have the id "{twice[0][0]}".')
        self._harmonise(patients)
        return patients

    def _harmonise(self, patients: list[Patient]) -> None:
        """Fix each new site's correction once, so that it holds for any selection of patients."""
        site = self.network.site
        if not any(site.known.values()) or ANY_SITE in site.known:
            return
        for own in each_site(self.network, [p for p in patients if p.site not in site.known]):
            if correction := {
                name: part for name, part in site.named_buffers(recurse=False) if name != "lost"
            }:
                site.known[own[0].site] = correction
            how = "is estimated from these patients" if correction else "is missing"
            self.notes.append(
                f'The model was harmonised to its sites, and "{own[0].site}" is not one, so its '
                f"correction {how}. Name the site with --site, or see `gnnmed site adapt`."
            )

    def _lenient(self, cohort: Cohort) -> Cohort:
        """The cohort, without the columns that it lacks and that a prediction does not need."""
        study = self.study
        spare = {*study.target.columns, *study.evaluation.subgroups} - {*study.graph.columns}
        places = {problem.place for problem in cohort.survey(study).problems}
        lacking = sorted(name for name in spare if f"columns.{name}" in places)
        self._note_missing(lacking)
        absent = [*cohort.options.absent, *lacking]
        return replace(cohort, options=cohort.options.model_copy(update={"absent": absent}))

    def _of_scans(self, scans: list[Path]) -> Cohort:
        graph = self.study.graph
        if needed := [*graph.columns, *self.study.include]:
            rule = f"The model reads more than a scan: it needs {', '.join(needed)} as well."
            raise InputError(rule, file=scans[0], mend="Describe the patients in a cohort file.")
        self._note_missing(list(self.study.variables))
        options = CohortFile(patient="name", files="{name}")
        return _Scans(scans[0], Path(), options, graph.Reading(), scans, withdrawn=self._withdrawn)

    def _note_missing(self, columns: list[str]) -> None:
        if variables := [name for name in columns if name in self.study.variables]:
            self.notes.append(f"Taken as missing: {', '.join(variables)}.")

    def _usable(self, patients: Sequence[Patient]) -> Sequence[Patient]:
        mend = "Pass the list that this model's `read` gives."
        if not isinstance(patients, Sequence) or not all(isinstance(p, Patient) for p in patients):
            raise InputError("This is not a list of patients.", mend=mend)
        if not patients:
            raise InputError("The list of patients is empty.")
        for store in {patient.file.parent for patient in patients}:
            reader = _READERS.get(store, self)
            if not store.exists() or reader.study.graph_recipe != self.study.graph_recipe:
                rule = "These patients were read for another model, or their graphs are gone."
                raise InputError(rule, mend=mend)
        return patients

    def predict(self, patients: Sequence[Patient]) -> pd.DataFrame:
        """A row for each case. The label's columns are empty where there is none, or absent."""
        rows = predict(self.network, self._usable(patients))
        labelled, truth = rows.pop("labelled"), self.study.target.truth_columns
        if not labelled.any():
            return rows.drop(columns=truth, errors="ignore")
        return rows.assign(**{name: rows[name].where(labelled) for name in truth if name in rows})

    def explain(
        self, patients: Sequence[Patient], method: Method = "integrated_gradients", edges: int = 50
    ) -> Explanations:
        """Tables of every region, and of each case's strongest `edges`."""
        return explain(self.network, self._usable(patients), method, edges)

    def artefacts(self, patients: Sequence[Patient]) -> Iterator[tuple[Patient, int, str, bytes]]:
        """Masks and the like: each with its patient, the case's number and the file's suffix."""
        return artefacts(self.network, patients)

    def held_out(self, patients: Sequence[Patient]) -> list[Patient]:
        """Those who cannot have been trained on, if their ids are those of the study."""
        return [p for p in patients if self.study.part(p.id, p.site) != "train"]

    def calibrate(self, patients: Sequence[Patient]) -> None:
        """Size the conformal sets exactly, on labelled patients whom the model never trained on."""
        patients = self._usable(patients) if patients else []
        threshold = exact_threshold(self.network, patients, self.study.uncertainty.coverage)
        if (threshold >= 1).any():
            coverage = self.study.uncertainty.coverage
            each = " of each class" if self.study.uncertainty.classwise else ""
            rule = f"Too few labelled patients{each} are held out to promise {coverage:.0%}."
            raise InputError(rule, mend=f"It takes at least {coverage / (1 - coverage):.0f}.")
        self.network.threshold.copy_(threshold)

    def evaluate(self, patients: Sequence[Patient]) -> Estimates:
        """Exact metrics with 95 % intervals, over those who have a label."""
        rows = predict(self.network, self._usable(patients)) if patients else None
        if rows is None or not rows["labelled"].any():
            return {}
        return from_predictions(self.study.target, rows[rows["labelled"]])


@dataclass(frozen=True)
class _Scans(Cohort):
    """Files with no table. Each is a patient, whose id is the path as it was given."""

    scans: list[Path]

    def survey(self, study: Study) -> Survey:
        fields = dict.fromkeys(study.columns)
        records = [
            Record(str(scan), "local", fields, {"main": scan}, self.reading, scan, 0)
            for scan in dict.fromkeys(self.scans)
        ]
        survey = _Listed(records)
        if withdrawn := self.withdrawn:
            survey.sift(lambda r: "withdrawn" if any(map(withdrawn, _ids_in(r.patient))) else None)
        return survey


def _ids_in(scan: str) -> Iterator[str]:
    """Every run of whole words in the name of a file, or of its folder."""
    for name in Path(scan).parts[-2:]:
        words = list(re.finditer(r"[^\W_]+", name))
        yield from (name[a.start() : b.end()] for at, a in enumerate(words) for b in words[at:])


class _Listed(Survey):
    def __init__(self, records: list[Record]) -> None:
        self.records, self.problems, self.left_out = records, [], {}
