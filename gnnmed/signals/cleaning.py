"""Cleaning of region series, in the order of Lindquist et al. (2019) and as nilearn does it.

Scrubbed volumes are bridged by a spline so that filters cannot spread them. The series and the
confounds are detrended and filtered alike, the scrubbed volumes are dropped, and then the confounds
are regressed out.
"""

from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from gnnmed.errors import InputError, nearest
from gnnmed.options import Options
from gnnmed.readers.arrays import read_matrix
from gnnmed.records.notes import note

Series = NDArray[np.float64]

_MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
_EXPANSIONS = ("", "_derivative1", "_power2", "_derivative1_power2")
_GROUPS = {
    "motion": _MOTION,
    "motion24": [name + suffix for name in _MOTION for suffix in _EXPANSIONS],
    "wm_csf": ["white_matter", "csf"],
    "compcor": [f"a_comp_cor_{number:02}" for number in range(6)],
}
_DISPLACEMENT = "framewise_displacement"
_ORDER = 5
_SPARE = 3
"""Time points beyond the number of confounds, without which nothing is left to correlate."""


class Cleaning(Options):
    """`[graph.cleaning]`. By default nothing is done, since most series come clean."""

    skip: int = Field(0, ge=0)
    """Volumes to drop from the start."""
    confounds: list[str] = []
    """Columns by fMRIPrep's names, or the groups motion, motion24, wm_csf and compcor."""
    detrend: bool = False
    high_pass: float | None = Field(None, gt=0)
    low_pass: float | None = Field(None, gt=0)
    scrub: float | None = Field(None, gt=0)
    """Drop the volumes whose framewise displacement is above this many millimetres."""
    least_kept: float = Field(0.5, ge=0, le=1)
    """A scan that scrubbing leaves less of is refused."""

    @model_validator(mode="after")
    def _band_exists(self) -> Self:
        if self.high_pass and self.low_pass and self.high_pass >= self.low_pass:
            raise ValueError("high_pass must be below low_pass; both are in hertz.")
        return self

    def apply(
        self, series: Series, scan: Path, confounds: Path | None, seconds: float | None
    ) -> Series:
        """[time, regions] → [kept time, regions]. `seconds` is the repetition time."""
        names = list(dict.fromkeys(n for name in self.confounds for n in _GROUPS.get(name, [name])))
        table = _columns(names + [_DISPLACEMENT] * bool(self.scrub), confounds, scan, len(series))
        series, table = series[self.skip :], table[self.skip :]
        kept = table[:, -1] <= self.scrub if self.scrub else np.ones(len(series), bool)
        self._check_kept(kept, len(names), scan)
        regions, varies = series.shape[1], np.ptp(series[kept], axis=0) > 0
        both = np.hstack([series, table[:, : len(names)]])
        if self.high_pass or self.low_pass:
            both, kept = _bridged(both, kept)
            both = self._filtered(_detrended(both) if self.detrend else both, seconds, scan)[kept]
        else:
            both = _detrended(both[kept]) if self.detrend else both[kept]
        series = both[:, :regions]
        if names:
            series = _residuals(series, both[:, regions:])
        return series * varies  # Rounding error must not bring a constant region to life.

    def _check_kept(self, kept: NDArray[np.bool_], confounds: int, scan: Path) -> None:
        left = int(kept.sum())
        if left < self.least_kept * len(kept):
            rule = f"Scrubbing leaves {left} of {len(kept)} volumes; the study asks for "
            raise InputError(f"{rule}{self.least_kept:.0%}.", file=scan, mend="Exclude the scan.")
        if left < confounds + _SPARE:
            rule = f"A series needs {confounds + _SPARE} time points or more, not {left}."
            raise InputError(rule, file=scan)
        if left < len(kept):
            note(f"Scrubbing drops {len(kept) - left} of {len(kept)} volumes.", file=scan)

    def _filtered(self, series: Series, seconds: float | None, scan: Path) -> Series:
        from scipy.signal import butter, sosfiltfilt

        mend = "Set repetition_time, in seconds, in the cohort file."
        if not seconds or not 0.05 <= seconds <= 30:
            found = f"is given as {seconds:g} s" if seconds else "is not given"
            raise InputError(
                f"Filtering needs the repetition time, which {found}.", file=scan, mend=mend
            )
        if self.high_pass and self.high_pass >= 0.5 / seconds:
            rule = f"A volume every {seconds:g} s holds nothing above {self.high_pass:g} Hz."
            raise InputError(rule, file=scan, mend=mend)
        low_pass = self.low_pass if self.low_pass and self.low_pass < 0.5 / seconds else None
        edges = [edge for edge in (self.high_pass, low_pass) if edge]
        if not edges:
            return series
        kind = "bandpass" if len(edges) == 2 else "lowpass" if low_pass else "highpass"
        sections = butter(_ORDER, np.squeeze(edges), kind, fs=1 / seconds, output="sos")
        try:
            return sosfiltfilt(sections, series, axis=0)
        except ValueError:
            rule = f"{len(series)} time points are too few to filter."
            raise InputError(rule, file=scan, mend="Exclude the scan.") from None


def _columns(names: list[str], path: Path | None, scan: Path, points: int) -> Series:
    if not names:
        return np.empty((points, 0))
    if path is None:
        mend = 'Put fMRIPrep\'s table beside it, or write files = { main = "…", confounds = "…" }.'
        raise InputError("The study needs this scan's confounds.", file=scan, mend=mend)
    values, header = read_matrix(path)
    for name in names:
        if name not in header:
            rule = f'There is no column "{name}". {nearest(name, header)}'
            raise InputError(rule, file=path, mend="The header must use fMRIPrep's names.")
    if len(values) != points:
        rule = f"There are {len(values)} rows, but {scan.name} has {points} volumes."
        raise InputError(rule, file=path, mend="Use the confounds of the same run.")
    table = values[:, [header.index(name) for name in names]]
    # The first volume has no difference from an earlier one.
    table[0] = np.where(np.isnan(table[0]), table[min(1, points - 1)], table[0])
    if names[-1] == _DISPLACEMENT and np.isnan(values[0, header.index(_DISPLACEMENT)]):
        table[0, -1] = 0
    for row, column in np.argwhere(~np.isfinite(table))[:1]:
        place = f"volume {row + 1}, {names[column]}"
        raise InputError("The value is not a finite number.", file=path, place=place)
    return table


def _bridged(series: Series, kept: NDArray[np.bool_]) -> tuple[Series, NDArray[np.bool_]]:
    """From the first kept volume to the last, with a spline through the kept ones."""
    if kept.all():
        return series, kept
    from scipy.interpolate import CubicSpline

    known = np.flatnonzero(kept)
    span = np.arange(known[0], known[-1] + 1)
    return CubicSpline(known, series[known])(span), kept[span]


def _detrended(series: Series) -> Series:
    return _residuals(series, np.arange(len(series), dtype=float)[:, None])


def _residuals(series: Series, regressors: Series) -> Series:
    """What a constant and the regressors do not explain."""
    series, regressors = series - series.mean(0), regressors - regressors.mean(0)
    lengths = np.linalg.norm(regressors, axis=0)
    regressors = regressors[:, lengths > 1e-10] / lengths[lengths > 1e-10]
    return series - regressors @ (np.linalg.pinv(regressors, 1e-12) @ series)
