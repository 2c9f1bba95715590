"""The names that BIDS and fMRIPrep give to a scan's files."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from gnnmed.errors import InputError

_REPEATS = {"ses", "run", "dir"}
"""Scans that differ in these alone are a patient's repeated scans."""
_OUTPUT = {"space", "cohort", "res", "den", "desc"}
"""These describe one output of a run, and are not in the name of the run's confounds."""
_NATIVE = {"T1w", "T2w", "anat", "func", "run", "boldref", "sbref", "individual"}


def entities(path: Path) -> dict[str, str]:
    return dict(re.findall(r"(?:^|_)([a-z]+)-([A-Za-z0-9+]+)(?=_)", path.name))


def find_scans(folder: Path, wanted: Mapping[str, str]) -> list[Path]:
    """The BOLD runs under one subject's folder that have the `wanted` entities."""
    found = {
        path: entities(path)
        for path in sorted(folder.rglob("sub-*_bold.nii*"))
        if path.name.endswith(("_bold.nii", "_bold.nii.gz"))
    }
    # Where fMRIPrep wrote runs in a template's space, its native ones are never meant.
    normalised = {path: e for path, e in found.items() if e.get("space", "func") not in _NATIVE}
    scans = {
        path: own
        for path, own in (normalised or found).items()
        if all(own.get(key) == value for key, value in wanted.items())
    }
    if not scans:
        rule = f"No BOLD run here has {dict(wanted)}." if found else "There is no BOLD run here."
        raise InputError(rule, file=folder, mend="Check files and entities in the cohort file.")
    for key in sorted({key for own in scans.values() for key in own} - _REPEATS):
        if len(values := sorted({own.get(key, "") for own in scans.values()})) > 1:
            mend = f'Choose one in the cohort file: entities = {{ {key} = "{values[-1]}" }}.'
            if key == "sub":
                mend = 'Name one subject\'s folder: files = "fmriprep/sub-{id}".'
            raise InputError(f"The runs differ in {key}: {values}.", file=folder, mend=mend)
    return list(scans)


def check_space(scan: Path) -> None:
    own = entities(scan)
    if "sub" in own and own.get("space", "func" if own.get("desc") == "preproc" else "") in _NATIVE:
        rule = "By its name, the scan is in the patient's own space and not in a template's."
        raise InputError(rule, file=scan, mend="Use fMRIPrep's output in the atlas's space.")


def confounds_of(scan: Path) -> Path | None:
    run = "_".join(f"{key}-{value}" for key, value in entities(scan).items() if key not in _OUTPUT)
    names = (f"{run}_desc-confounds_{suffix}.tsv" for suffix in ("timeseries", "regressors"))
    return next((path for name in names if (path := scan.with_name(name)).is_file()), None)


def sidecar_of(scan: Path) -> Path | None:
    path = scan.with_name(f"{scan.name.partition('.')[0]}.json")
    return path if path.is_file() else None


def repetition_time(sidecar: Path) -> float | None:
    try:
        seconds = json.loads(sidecar.read_bytes()).get("RepetitionTime")
        return None if seconds is None else float(seconds)
    except (ValueError, TypeError, AttributeError):
        rule = "This is not a JSON sidecar with a number for RepetitionTime."
        raise InputError(rule, file=sidecar, mend="Mend it, or set repetition_time.") from None
