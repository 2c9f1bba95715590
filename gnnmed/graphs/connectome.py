"""Functional connectomes: a node for each region, whose features are its connectivity."""

from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from gnnmed.errors import InputError
from gnnmed.graphs.base import Builder, Layout, builders, fingerprints
from gnnmed.graphs.connectivity import MEASURES, correlation, standard_scores
from gnnmed.layers.adjacency import strongest
from gnnmed.public_file import PublicFile
from gnnmed.pyg import Data
from gnnmed.readers.atlas import read_atlas
from gnnmed.readers.bold import BoldReading, Regions, Run, runs
from gnnmed.records.notes import note
from gnnmed.records.record import Record
from gnnmed.signals.cleaning import Cleaning

_MOST_VALUES = 1 << 26


@builders.register
class Connectome(Builder):
    Reading = BoldReading

    kind: str = "connectome"
    regions: int = Field(ge=2, le=2000)
    atlas: PublicFile | None = None
    names: list[str] = []
    """Of the regions, in order. Files that name their columns are matched to them."""
    cleaning: Cleaning = Cleaning()
    measure: Literal["log", "pearson", "partial", "series"] = "log"
    """`series` keeps the signal itself, cut into cases of `steps` time points."""
    steps: int | None = Field(None, ge=2, le=2000)
    """Windows, spread evenly over the scan, that make a graph over time."""
    window: int = Field(30, ge=3)
    """Time points in each of them."""
    edges: Literal["distance", "top_k", "threshold"] | None = None
    """By default `distance` with an atlas, and `top_k` without."""
    neighbours: int = Field(10, ge=1)
    threshold: float = Field(0.5, ge=0, lt=1)
    bandwidth: float = Field(10.0, gt=0)
    """Of the distance kernel, in millimetres."""
    mirror: bool = True
    """Measure distance with the hemispheres folded together, so that twin regions are linked."""

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.edges == "distance" and self.atlas is None:
            raise ValueError('edges = "distance" needs an atlas. Add one, or use "top_k".')
        if self.names and len({name.casefold() for name in self.names}) != self.regions:
            raise ValueError(
                f"names must hold {self.regions} different names, one for each region."
            )
        if self.measure == "series" and not self.steps:
            raise ValueError('measure = "series" needs steps, the time points in a case.')
        if self.measure != "series" and (self.steps or 1) * self.regions**2 > _MOST_VALUES:
            raise ValueError(f"A graph may hold {_MOST_VALUES:,} values. Use fewer steps.")
        return self

    @cached_property
    def _regions(self) -> Regions:
        return Regions(
            self.regions, self.names, read_atlas(self.atlas.path) if self.atlas else None
        )

    def describe(self) -> Layout:
        positions = adj = None
        if self.atlas and self._regions.atlas:
            positions = torch.from_numpy(self._regions.atlas.centres()).float()
            if len(positions) != self.regions:
                rule = f"The atlas has {len(positions)} regions, not {self.regions}."
                raise InputError(rule, file=self.atlas.path, mend="Mend graph.regions.")
            if self.edges in (None, "distance"):
                adj = self._kernel(positions)
        return Layout(
            self.regions,
            1 if self.measure == "series" else self.regions,
            self.steps,
            adj=adj,
            positions=positions,
            names=tuple(self.names),
            symmetric=not self.steps,
        )

    def _kernel(self, positions: Tensor) -> Tensor:
        if self.mirror:
            positions = torch.cat([positions[:, :1].abs(), positions[:, 1:]], dim=1)
        squared = (positions[:, None] - positions).square().sum(-1) / self.bandwidth**2
        return ((-squared / 2).exp() * (squared < 9)).fill_diagonal_(0)

    def sources(self, record: Record) -> list[Path]:
        return [path for run in runs(record) for path in run if path]

    def build(self, record: Record) -> list[Data]:
        cases, scans = [], []
        for run in runs(record):
            own = self._from_run(run, record.reading)
            if (scan := fingerprints(own)[0]) not in scans:
                cases += own
                scans.append(scan)
        cases[0].scans = scans
        return cases

    def _from_run(self, run: Run, reading: BoldReading) -> list[Data]:
        found, seconds = self._regions.read(run, reading)
        values = torch.from_numpy(found)
        if reading.holds == "series":
            values = self._checked_series(values, run.scan)
            if self.cleaning != Cleaning():
                clean = self.cleaning.apply(values.numpy(), run.scan, run.confounds, seconds)
                values = torch.from_numpy(clean)
            matrix = correlation(values)
        elif self.steps or self.cleaning != Cleaning():
            rule = "The study's windows or cleaning need time series, not a matrix."
            raise InputError(rule, file=run.scan, mend="Give the series.")
        else:
            values = values.tanh() if reading.holds == "fisher_z" else values
            matrix = self._checked_matrix(values, run.scan).float()
        strength = matrix.abs().fill_diagonal_(0)
        _note_empty(strength.amax(0) == 0, run.scan)
        edges = {}
        if self.edges == "threshold":
            edges["adj"] = strength * (strength > self.threshold)
        elif self.layout.adj is None:
            edges["adj"] = strongest(strength, self.neighbours)
        if self.steps:
            return [Data(x=x, **edges) for x in self._over_time(values, run.scan)]
        series = values if reading.holds == "series" else None
        return [Data(x=self._measured(matrix, series), **edges)]

    def _measured(self, matrix: Tensor, series: Tensor | None) -> Tensor:
        x = MEASURES[self.measure](matrix, series).fill_diagonal_(0)
        if (empty := matrix.abs().sum(0) == 1).any():  # Rounding would link them faintly.
            x[empty] = x[:, empty] = 0
        return x.mul_(len(x) / max(float(x.norm()), 1e-12))

    def _over_time(self, series: Tensor, file: Path) -> list[Tensor]:
        """Each case's [regions, steps, features]."""
        assert self.steps
        needed = self.steps if self.measure == "series" else self.window + self.steps - 1
        if len(series) < needed:
            rule = f"The study's windows need {needed} time points, not {len(series)}."
            raise InputError(rule, file=file, mend="Exclude the scan.")
        if self.measure == "series":
            scores = standard_scores(series)
            return list(scores.unfold(0, self.steps, self.steps)[..., None])
        starts = torch.linspace(0, len(series) - self.window, self.steps).round().long()
        windows = [series[start : start + self.window] for start in starts]
        return [torch.stack([self._measured(correlation(own), own) for own in windows], dim=1)]

    def _checked_series(self, series: Tensor, file: Path) -> Tensor:
        points, regions = series.shape
        if regions != self.regions:
            mend = "Check that it was made with the study's atlas."
            if points == self.regions:
                mend = "It looks transposed: check the key transposed in the cohort file."
            rule = f"The series has {regions} columns, but the study has {self.regions} regions."
            raise InputError(rule, file=file, mend=mend)
        if points == regions and torch.allclose(series, series.T, atol=1e-4, equal_nan=True):
            mend = 'Set holds = "matrix" in the cohort file.'
            raise InputError("This is a symmetric matrix, not a series.", file=file, mend=mend)
        if points < 3:
            raise InputError(f"A series needs 3 time points or more, not {points}.", file=file)
        if series.sum().isfinite():
            return series
        series = series.masked_fill(series.isnan().all(0), 0)
        if not series.isfinite().all():
            point, region = (~series.isfinite()).nonzero()[0].add(1).tolist()
            place = f"time point {point}, region {region}"
            raise InputError("The value is not a finite number.", file=file, place=place)
        return series

    def _checked_matrix(self, matrix: Tensor, file: Path) -> Tensor:
        if matrix.shape != (self.regions, self.regions):
            rule = f"The matrix is {len(matrix)} × {matrix.shape[1]}, not {self.regions} square."
            raise InputError(rule, file=file, mend='For time series, set holds = "series".')
        matrix = matrix.nan_to_num(0).fill_diagonal_(1)
        if not torch.allclose(matrix, matrix.T, atol=1e-3):
            raise InputError("The matrix is not symmetric.", file=file, mend="Save both halves.")
        if matrix.abs().max() > 1.001:
            mend = 'Save correlations or, if these are Fisher\'s z, set holds = "fisher_z".'
            raise InputError("The matrix has values beyond ±1.", file=file, mend=mend)
        return matrix


def _note_empty(empty: Tensor, file: Path) -> None:
    if empty.all():
        raise InputError("No two regions vary together.", file=file, mend="Check it.")
    if numbers := (empty.nonzero()[:, 0] + 1).tolist():
        listed = ", ".join(map(str, numbers[:10])) + ", …" * (len(numbers) > 10)
        rule = f"{len(numbers)} of {len(empty)} regions are empty or constant ({listed})."
        note(rule, file=file, mend="They keep their place, with no connections.")
