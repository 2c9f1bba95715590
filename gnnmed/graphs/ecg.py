"""Electrocardiograms: a node for each lead, linked to the leads that view the heart alike."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from gnnmed.graphs.base import Layout, builders
from gnnmed.graphs.connectivity import correlation
from gnnmed.graphs.recorded import Recorded
from gnnmed.layers.adjacency import strongest
from gnnmed.pyg import Data
from gnnmed.signals.beats import AFTER, BEFORE, find_beats, median_beat
from gnnmed.signals.electrodes import MONTAGES, ends
from gnnmed.signals.spectra import Spectra

Feature = Literal["waves", "quantiles", "spectrum", "rhythm", "beat", "raw"]

_CHAINS = ("AVL I AVR II AVF III", "V1 V2 V3 V4 V5 V6 I", "AVL V5", "AVR V1")
"""Neighbours in Cabrera's order, across the chest, and between the two planes."""
_BANDS = ((0.5, 3.0), (3.0, 8.0), (8.0, 16.0), (16.0, 40.0))
_QUANTILES = (0.01, 0.1, 0.5, 0.9, 0.99)
_SPANS = (-200, -120, -60, -35, -15, 15, 35, 60, 100, 160, 220, 280, 360)
"""Milliseconds from the middle of the QRS complex: P wave, PR segment, QRS, ST segment, T wave."""
_NAMES = {
    "waves": [f"{start} to {stop} ms" for start, stop in pairwise(_SPANS)]
    + [f"{extreme} of {wave}" for wave in ("QRS", "T") for extreme in ("bottom", "top")],
    "quantiles": [f"quantile {share:g}" for share in _QUANTILES],
    "spectrum": [f"power, {low:g}–{high:g} Hz" for low, high in _BANDS],
    "rhythm": ["interval between beats", "spread of intervals", "change between intervals"],
}
_SMALL = 200.0
"""Microvolts. Amplitudes count in proportion below this, and by their logarithm above."""


@builders.register
class ECG(Recorded):
    usual_size = (10.0, 10_000.0)

    kind: str = "ecg"
    channels: list[str] = Field(MONTAGES["12-lead"].split(), min_length=1, max_length=512)
    rate: float = Field(100.0, ge=100, le=20_000)
    high_pass: float | None = Field(0.67, ge=0)
    low_pass: float | None = Field(40.0, ge=0)
    window: float = Field(10.0, ge=2, le=3600)
    features: list[Feature] = Field(["waves", "quantiles", "spectrum"], min_length=1)
    """`beat`, the median beat, and `raw` each make a graph over time, and go alone."""
    edges: Literal["anatomy", "correlation"] | None = None
    """By default `anatomy` for the standard leads, and `correlation` for any others."""
    neighbours: int = Field(3, ge=1)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if {"beat", "raw"} & set(self.features) and len(self.features) > 1:
            raise ValueError('The features "beat" and "raw" each go alone.')
        if self.edges == "anatomy" and self._anatomy() is None:
            raise ValueError('edges = "anatomy" needs standard leads. Use "correlation".')
        return self

    def _anatomy(self) -> Tensor | None:
        leads = ["-".join(filter(None, ends(name))) for name in self.channels]
        bonds = {frozenset(pair) for chain in _CHAINS for pair in pairwise(chain.split())}
        if not set(leads) <= {lead for bond in bonds for lead in bond}:
            return None
        return torch.tensor([[float(frozenset((a, b)) in bonds) for a in leads] for b in leads])

    def describe(self) -> Layout:
        x = self._features(torch.zeros(len(self.channels), self.samples))
        return Layout(
            len(x),
            x.shape[-1],
            x.shape[1] if x.ndim == 3 else None,
            adj=None if self.edges == "correlation" else self._anatomy(),
            names=tuple(self.channels),
            feature_names=tuple(name for f in self.features for name in _NAMES.get(f, [f])),
            tiled=self.tiled,
        )

    def graphs(self, blocks: Iterator[Tensor]) -> list[Data]:
        cases = []
        for window in (window for windows in blocks for window in windows):
            cases.append(Data(x=self._features(window)))
            if self.layout.adj is None:
                strength = correlation(window.double().T).abs().fill_diagonal_(0)
                cases[-1].adj = strongest(strength, self.neighbours)
        return cases

    @cached_property
    def _spectra(self) -> Spectra:
        return Spectra(self.rate, round(2 * self.rate), _BANDS)

    def _features(self, leads: Tensor) -> Tensor:
        """[leads, samples] in microvolts → [leads, features] or [leads, steps, 1]"""
        if self.features == ["raw"]:
            return leads[..., None] / _SMALL
        beats = find_beats(leads, self.rate)
        beat = median_beat(leads, beats, self.rate)
        makers = {
            "beat": lambda: beat[..., None] / _SMALL,
            "waves": lambda: self._waves(beat),
            "quantiles": lambda: _compressed(leads.quantile(torch.tensor(_QUANTILES), dim=1).T),
            "spectrum": lambda: self._spectrum(leads),
            "rhythm": lambda: self._rhythm(beats).expand(len(leads), -1),
        }
        return torch.cat([makers[name]() for name in self.features], dim=-1)

    def _waves(self, beat: Tensor) -> Tensor:
        """The mean height of each span, and the extremes of the QRS complex and the T wave."""

        def span(start: float, stop: float) -> Tensor:
            first, last = (round((BEFORE + ms / 1000) * self.rate + 0.01) for ms in (start, stop))
            return beat[:, first:last]

        means = [span(*bounds).mean(1) for bounds in pairwise(_SPANS)]
        peaks = [*span(-60, 60).aminmax(dim=1), *span(120, 1000 * AFTER).aminmax(dim=1)]
        return _compressed(torch.stack(means + peaks, dim=1))

    def _spectrum(self, leads: Tensor) -> Tensor:
        length = self._spectra.samples
        sums = self._spectra.sums(leads.unfold(1, length, length // 2)[None])
        return (self._spectra.power(sums)[0] + 1).log10() - 3.5

    def _rhythm(self, beats: Tensor) -> Tensor:
        """The rate, and how far the intervals vary in all and from one to the next."""
        if len(beats) < 4:
            return torch.zeros(3)
        gaps = beats.diff() / self.rate
        spread = torch.stack([gaps.std(), gaps.diff().abs().median()]) / gaps.median()
        return torch.cat([4 * (gaps.median() / 0.85).log()[None], (spread / 0.04 + 0.25).log()])


def _compressed(microvolts: Tensor) -> Tensor:
    return (microvolts / _SMALL).asinh()
