"""Functional scans as region series or matrices, from whichever files a site has."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import nibabel
import numpy as np
from nibabel import cifti2
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from gnnmed.errors import InputError, nearest
from gnnmed.options import Options
from gnnmed.readers import bids
from gnnmed.readers.arrays import read_matrix
from gnnmed.readers.atlas import Atlas, region_series
from gnnmed.readers.cells import fold
from gnnmed.readers.nifti import open_image, repetition_time
from gnnmed.records.notes import note
from gnnmed.records.record import Record


class BoldReading(Options):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    holds: Literal["series", "matrix", "fisher_z"] = "series"
    transposed: bool = False
    """Whether a series has a row for each region."""
    variable: str | None = None
    repetition_time: float | None = Field(None, ge=0.05, le=30)
    """Seconds. It overrules sidecars and headers."""
    entities: dict[str, str] = {}
    """Which runs of a BIDS folder to take."""


class Run(NamedTuple):
    scan: Path
    confounds: Path | None
    sidecar: Path | None


class Bold(NamedTuple):
    values: NDArray[np.float64]
    """[time, regions] or [regions, regions], in the study's order."""
    repetition_time: float | None


def runs(record: Record) -> list[Run]:
    """A record's scan, or each scan in its folder."""
    if "main" not in record.files or set(record.files) - {"main", "confounds"}:
        rule = f"A connectome reads the files main and confounds, not {sorted(record.files)}."
        raise record.error(rule, "Mend files in the cohort file.")
    main, confounds = record.files["main"], record.files.get("confounds")
    scans = bids.find_scans(main, record.reading.entities) if main.is_dir() else [main]
    if confounds and len(scans) > 1:
        raise record.error(f"One file of confounds cannot serve {len(scans)} runs.", "Name each.")
    return [
        Run(scan, confounds or bids.confounds_of(scan), bids.sidecar_of(scan))
        if scan.name.startswith("sub-") or _is_image(scan)
        else Run(scan, confounds, None)
        for scan in scans
    ]


def _is_image(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


@dataclass(frozen=True)
class Regions:
    """A study's regions, and how a file's columns are put in their order."""

    count: int
    names: Sequence[str]
    atlas: Atlas | None

    def read(self, run: Run, reading: BoldReading) -> Bold:
        if _is_image(run.scan):
            values, header, seconds = self._from_image(run.scan, reading)
        else:
            (values, header), seconds = read_matrix(run.scan, reading.variable), None
            if reading.transposed:
                values, header = values.T, ()
        if order := self._order(header, run.scan):
            square = reading.holds != "series" and len(values) == len(header)
            values = np.pad(values, [(0, int(square)), (0, 1)])[:, order]
            values = values[order] if square else values
        stated = reading.repetition_time or (run.sidecar and bids.repetition_time(run.sidecar))
        return Bold(values, stated or seconds)

    def _from_image(
        self, path: Path, reading: BoldReading
    ) -> tuple[NDArray[np.float64], Sequence[str], float | None]:
        with open_image(path) as image:
            if isinstance(image, nibabel.Cifti2Image):
                return _from_cifti(image, path)
            seconds = repetition_time(image)
        if self.atlas is None or reading.holds != "series":
            rule = 'A NIfTI scan needs an atlas in the study, and holds = "series".'
            raise InputError(rule, file=path, mend="Or give region series instead.")
        bids.check_space(path)
        return region_series(path, self.atlas), (), seconds

    def _order(self, header: Sequence[str], path: Path) -> list[int] | None:
        """Each region's column, −1 if it was left out as empty. None: take them as they come."""
        found = {fold(name): at for at, name in enumerate(header)}
        numbers = [str(number) for number in self.atlas.numbers] if self.atlas else []
        for names in ([fold(name) for name in self.names], numbers):
            if (
                2 * len(found) > self.count
                and len(found) == len(header)
                and found.keys() <= {*names}
            ):
                return [found.get(name, -1) for name in names]
        known = {fold(name) for name in self.names}
        if found.keys() & known:
            if found.keys() > known:
                return [found[fold(name)] for name in self.names]
            if stranger := next((name for name in header if fold(name) not in known), None):
                rule = f'The study has no region "{stranger}". {nearest(stranger, self.names)}'
                raise InputError(rule, file=path, mend="Mend the header.")
        if known and not all(name.isdecimal() for name in header):
            note(
                "The header names none of the study's regions, so its order is trusted.", file=path
            )
        return None


def _from_cifti(image: Any, path: Path) -> tuple[NDArray[np.float64], Sequence[str], float | None]:
    rows, columns = (image.header.get_axis(axis) for axis in (0, image.ndim - 1))
    if image.ndim != 2 or not isinstance(columns, cifti2.ParcelsAxis):
        mend = "Make a .ptseries.nii with wb_command -cifti-parcellate."
        raise InputError("This CIFTI file is not of parcels.", file=path, mend=mend)
    timed = isinstance(rows, cifti2.SeriesAxis) and rows.unit == "SECOND"
    return image.get_fdata(), [str(name) for name in columns.name], rows.step if timed else None
