"""Functional connectomes: a node for each region, whose features are its connectivity."""

from pathlib import Path
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch_geometric.data import Data

from gnnmed.errors import InputError
from gnnmed.graphs.base import Builder, Layout, builders
from gnnmed.graphs.connectivity import MEASURES, correlation
from gnnmed.layers.adjacency import strongest
from gnnmed.options import Options
from gnnmed.public_file import PublicFile
from gnnmed.readers.arrays import read_matrix
from gnnmed.readers.atlas import region_centres
from gnnmed.record import Record


class ConnectomeReading(Options):
    holds: Literal["series", "matrix"] = "series"


@builders.register
class Connectome(Builder):
    Reading = ConnectomeReading

    kind: str = "connectome"
    regions: int = Field(ge=2, le=2000)
    atlas: PublicFile | None = None
    measure: Literal["log", "pearson", "partial"] = "log"
    edges: Literal["distance", "top_k", "threshold"] | None = None
    """By default `distance` with an atlas, and `top_k` without."""
    neighbours: int = Field(10, ge=1)
    threshold: float = Field(0.5, ge=0, lt=1)
    bandwidth: float = Field(10.0, gt=0)
    """Of the distance kernel, in millimetres."""
    mirror: bool = True
    """Measure distance with the hemispheres folded together, so that twin regions are linked."""

    @model_validator(mode="after")
    def _distance_has_atlas(self) -> Self:
        if self.edges == "distance" and self.atlas is None:
            raise ValueError('edges = "distance" needs an atlas. Add one, or use "top_k".')
        return self

    def describe(self) -> Layout:
        positions = adj = None
        if self.atlas:
            positions = torch.from_numpy(region_centres(self.atlas.path)).float()
            if len(positions) != self.regions:
                rule = f"The atlas has {len(positions)} regions, not {self.regions}."
                raise InputError(rule, file=self.atlas.path, mend="Mend graph.regions.")
            if self.edges in (None, "distance"):
                adj = self._kernel(positions)
        return Layout(self.regions, self.regions, adj=adj, positions=positions, symmetric=True)

    def _kernel(self, positions: Tensor) -> Tensor:
        if self.mirror:
            positions = torch.cat([positions[:, :1].abs(), positions[:, 1:]], dim=1)
        squared = (positions[:, None] - positions).square().sum(-1) / self.bandwidth**2
        return ((-squared / 2).exp() * (squared < 9)).fill_diagonal_(0)

    def build(self, record: Record) -> list[Data]:
        values = torch.from_numpy(read_matrix(record.file))
        read = self._from_series if record.reading.holds == "series" else self._from_matrix
        matrix = read(values, record.file)
        strength = matrix.abs().fill_diagonal_(0).float()
        if not strength.any():
            raise InputError("No two regions vary together.", file=record.file, mend="Check it.")
        x = MEASURES[self.measure](matrix).fill_diagonal_(0)
        graph = Data(x=(x / x.square().mean().sqrt()).float())
        if self.edges == "threshold":
            graph.adj = strength * (strength > self.threshold)
        elif self.layout.adj is None:
            graph.adj = strongest(strength, self.neighbours)
        return [graph]

    def _from_series(self, series: Tensor, file: Path) -> Tensor:
        points, regions = series.shape
        if regions != self.regions:
            mend = "Check that it was made with the study's atlas."
            if points == self.regions:
                mend = "It looks transposed: save it with a row for each time point."
            rule = f"The series has {regions} columns, but the study has {self.regions} regions."
            raise InputError(rule, file=file, mend=mend)
        if points == regions and torch.allclose(series, series.T, atol=1e-4, equal_nan=True):
            mend = 'Set holds = "matrix" in the cohort file.'
            raise InputError("This is a symmetric matrix, not a series.", file=file, mend=mend)
        if points < 3:
            raise InputError(f"A series needs 3 time points or more, not {points}.", file=file)
        series = series.masked_fill(series.isnan().all(0), 0)
        if not series.isfinite().all():
            point, region = (~series.isfinite()).nonzero()[0].add(1).tolist()
            place = f"time point {point}, region {region}"
            raise InputError("The value is not a finite number.", file=file, place=place)
        return correlation(series)

    def _from_matrix(self, matrix: Tensor, file: Path) -> Tensor:
        if matrix.shape != (self.regions, self.regions):
            rule = f"The matrix is {len(matrix)} × {matrix.shape[1]}, not {self.regions} square."
            raise InputError(rule, file=file, mend='For time series, set holds = "series".')
        matrix = matrix.nan_to_num(0).fill_diagonal_(1)
        if not torch.allclose(matrix, matrix.T, atol=1e-3):
            raise InputError("The matrix is not symmetric.", file=file, mend="Save both halves.")
        if matrix.abs().max() > 1.001:
            mend = "Save correlations; tanh turns Fisher's z into them."
            raise InputError("The matrix has values beyond ±1.", file=file, mend=mend)
        return matrix
