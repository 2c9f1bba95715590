"""Cortical morphometry: a node for each region, from the tables of FreeSurfer's aparcstats2table.

Edges are those of a morphometric similarity network (Seidlitz et al. 2018): regions are linked if
their measures, standardised within the patient, are alike.
"""

from typing import Literal

import torch
from pydantic import Field

from gnnmed.graphs.base import Builder, Layout, builders
from gnnmed.layers.adjacency import strongest
from gnnmed.pyg import Data
from gnnmed.records.notes import note
from gnnmed.records.record import Record
from gnnmed.sections.variables import Variable

_DESIKAN = """bankssts caudalanteriorcingulate caudalmiddlefrontal cuneus entorhinal fusiform
inferiorparietal inferiortemporal isthmuscingulate lateraloccipital lateralorbitofrontal lingual
medialorbitofrontal middletemporal parahippocampal paracentral parsopercularis parsorbitalis
parstriangularis pericalcarine postcentral posteriorcingulate precentral precuneus
rostralanteriorcingulate rostralmiddlefrontal superiorfrontal superiorparietal superiortemporal
supramarginal frontalpole temporalpole transversetemporal insula"""

_TYPICAL = {
    "thickness": (2.6, 0.15),
    "area": (2000.0, 0.8),
    "volume": (6000.0, 0.8),
    "meancurv": (0.14, 0.25),
}
"""For each measure, a usual value in millimetres' powers, and the spread of its logarithm."""
_WIDEST = 100
"""No region's measure is so many times the usual one, unless its unit is wrong."""


@builders.register
class Morphometry(Builder):
    needs_files = False

    kind: str = "morphometry"
    regions: list[str] = Field(
        [f"{side}_{name}" for side in ("lh", "rh") for name in _DESIKAN.split()],
        min_length=2,
        max_length=2000,
    )
    measures: list[Literal["thickness", "area", "volume", "meancurv"]] = Field(
        ["thickness"], min_length=1
    )
    neighbours: int = Field(6, ge=1)

    @property
    def columns(self) -> list[str]:
        return [f"{region}_{measure}" for region in self.regions for measure in self.measures]

    def describe(self) -> Layout:
        regions, measures = tuple(self.regions), tuple(self.measures)
        return Layout(len(regions), len(measures), names=regions, feature_names=measures)

    def build(self, record: Record) -> list[Data]:
        usual, spread = torch.tensor([_TYPICAL[measure] for measure in self.measures]).T
        ranges = [Variable(range=(0, _WIDEST * value)) for value in usual.tolist()]
        values = torch.tensor(
            [ranges[at % len(ranges)].read(record, name) for at, name in enumerate(self.columns)]
        ).view(self.layout.shape)
        known = values > 0
        if not known.any(0).all():
            mend = "Check that FreeSurfer's tables have this patient, or exclude the patient."
            raise record.error("A measure is missing for every region.", mend)
        if not known.all():
            rule = f"Measures that are missing or zero, and taken as usual: {int((~known).sum())}."
            note(rule, file=record.table, place=f"row {record.row}")
        x = torch.where(known, (values / usual).log() / spread, 0)
        scores = (x - x.mean(0)) / x.std(0).clamp(min=1e-6)
        alike = (-(scores[:, None] - scores).square().mean(-1)).exp().fill_diagonal_(0)
        return [Data(x=x, adj=strongest(alike, self.neighbours))]
