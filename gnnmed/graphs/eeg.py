"""EEG, MEG and sleep recordings: a node for each channel, or for each band of each channel."""

from collections.abc import Iterator
from functools import cached_property, reduce
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor

from gnnmed.graphs.base import Layout, builders
from gnnmed.graphs.recorded import Recorded
from gnnmed.layers.adjacency import identity_like, strongest
from gnnmed.pyg import Data
from gnnmed.signals.electrodes import ends, position
from gnnmed.signals.montage import from_neighbours
from gnnmed.signals.spectra import Coupling, Spectra, Sums

Feature = Literal[
    "band_power", "relative_power", "differential_entropy", "strength", "covariance", "raw"
]

_USUAL_MICROVOLTS = 30.0
_REACH_MM = 50.0
_LEAST_FOR_AVERAGE = 8


@builders.register
class EEG(Recorded):
    usual_size = (0.2, 5000.0)

    kind: str = "eeg"
    rate: float = Field(128.0, gt=0, le=20_000)
    high_pass: float | None = Field(0.5, ge=0)
    low_pass: float | None = Field(45.0, ge=0)
    window: float = Field(4.0, gt=0, le=3600)
    reference: Literal["average", "recorded"] | None = None
    """By default `average` if there are eight scalp electrodes or more."""
    interpolate: int = Field(0, ge=0)
    """How many dead or missing channels may be made from their neighbours."""
    positions: list[tuple[float, float, float]] | None = None
    """Of the channels, in millimetres. Those of the 10-10 system are known."""
    cases: Literal["recordings", "windows"] | None = None
    """By default a recording is one case, unless there are epochs, steps or raw signal."""
    features: list[Feature] = Field(["band_power"], min_length=1)
    bands: list[tuple[float, float]] = Field(
        [(1.0, 4.0), (4.0, 8.0), (8.0, 13.0), (13.0, 30.0), (30.0, 45.0)],
        min_length=1,
        max_length=128,
    )
    segment: float | None = Field(None, gt=0)
    """Seconds in each spectrum. By default 2, or half a window or a step if that is less."""
    steps: int | None = Field(None, ge=2, le=2000)
    """Cut each window into so many parts, for a graph over time."""
    edges: Literal["distance"] | Coupling | None = None
    """By default `distance` if every channel has a position, and `correlation` if not."""
    neighbours: int = Field(4, ge=1)
    baseline: bool = False
    """Take from each window's features their median over the recording."""
    layers: bool = False
    """A node for each band of each channel, linked within bands and between them."""

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.positions and len(self.positions) != len(self.channels):
            raise ValueError(
                f"positions needs one entry for each of {len(self.channels)} channels."
            )
        if self._places is None and (self.edges == "distance" or self.interpolate):
            unknown = next(name for name in self.channels if position(name) is None)
            raise ValueError(f'The place of "{unknown}" is not known. Give positions.')
        if self.reference == "average" and self._scalp.sum() < 2:
            raise ValueError("An average reference needs scalp electrodes, not bipolar channels.")
        if self._raw and (len(self.features) > 1 or self.steps or self.layers):
            raise ValueError('The feature "raw" goes alone, without steps or layers.')
        if self.cases == "recordings" and (self.epochs or self.steps or self._raw):
            raise ValueError('Epochs, steps and raw signal need cases = "windows".')
        if self.baseline and (self.pooled or self._raw):
            raise ValueError('A baseline needs spectral features and cases = "windows", or epochs.')
        if "strength" in self.features and not self._spectra.coupling:
            raise ValueError(
                'The feature "strength" needs edges from the signal, such as coherence.'
            )
        if self.samples % (self.steps or 1):
            raise ValueError(f"steps must divide a window's {self.samples} samples.")
        if not self._raw or self._spectra.coupling not in (None, "correlation"):
            self._check_bands()
        return self

    def _check_bands(self) -> None:
        samples, top = self._spectra.samples, self.low_pass or self.rate / 2
        if not 4 <= samples <= self.samples // (self.steps or 1):
            raise ValueError(
                "A segment needs four samples or more, and must fit in a window's step."
            )
        for (low, high), members in zip(self.bands, self._spectra.members, strict=True):
            if not (self.high_pass or 0) <= low < high <= top:
                raise ValueError(
                    f"The band {low:g}–{high:g} Hz must lie within what the filters pass."
                )
            if not members.any():
                raise ValueError(f"Segments are too short to resolve {low:g}–{high:g} Hz.")
        lone = not self.pooled and 2 * samples > self.samples
        if lone and self._spectra.coupling in ("coherence", "phase_locking"):
            raise ValueError("Coupling needs several segments. Make segment half a window or less.")

    @property
    def _raw(self) -> bool:
        return "raw" in self.features

    @property
    def pooled(self) -> bool:
        return not (self.cases == "windows" or self.epochs or self.steps or self._raw)

    @property
    def highest(self) -> float:
        return super().highest if self._raw else max(high for _, high in self.bands)

    @property
    def window_values(self) -> int:
        crossed = self._spectra.samples * len(self.channels) ** 2
        return max(
            super().window_values, crossed if self._spectra.coupling and not self.pooled else 0
        )

    @property
    def _places(self) -> NDArray[np.float64] | None:
        if self.positions:
            return np.array(self.positions)
        places = [position(name) for name in self.channels]
        return None if any(place is None for place in places) else np.array(places)

    @property
    def _scalp(self) -> NDArray[np.bool_]:
        return np.array([not ends(n)[1] and position(n) is not None for n in self.channels])

    @cached_property
    def _spectra(self) -> Spectra:
        part = self.window / self.steps if self.steps else self.window / 2
        edges = self.edges or ("correlation" if self._places is None else "distance")
        samples = round((self.segment or min(2, part)) * self.rate)
        coupling = None if edges == "distance" else edges
        return Spectra(self.rate, samples, self.bands, coupling, "covariance" in self.features)

    def describe(self) -> Layout:
        places = None if self._places is None else torch.from_numpy(self._places).float()
        names, adj, bands = self.channels, None, len(self.bands)
        if places is not None and not self._spectra.coupling:
            distance = (places[:, None] - places).double().norm(dim=-1).round()
            near = (-((distance / _REACH_MM) ** 2) / 2).exp().float()
            adj = self._edges(
                near.expand(1, bands, -1, -1), torch.ones(1, len(names), bands, bands)
            )[0]
        if self.layers:
            names = [f"{name} {low:g}–{high:g} Hz" for low, high in self.bands for name in names]
            places = None if places is None else places.repeat(bands, 1)
        values = [
            f"{feature.replace('_', ' ')}{other}"
            for feature in self.features
            for other in (
                [f" with {c}" for c in self.channels] if feature == "covariance" else [""]
            )
        ]
        if not (self.layers or self._raw):
            values = [
                f"{value}, {low:g}–{high:g} Hz" for value in values for low, high in self.bands
            ]
        return Layout(
            len(names),
            len(values),
            self.samples if self._raw else self.steps,
            adj=adj,
            positions=places,
            names=tuple(names),
            feature_names=tuple(values),
            tiled=self.tiled,
        )

    def mixed(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        known = weights.any(1)
        if not known.all():
            if (~known).sum() > self.interpolate or not known.any() or self._places is None:
                return weights
            weights = from_neighbours(weights, self._places)
        scalp = self._scalp
        if self.reference == "average" or (
            not self.reference and scalp.sum() >= _LEAST_FOR_AVERAGE
        ):
            weights = weights - scalp[:, None] * weights[scalp].mean(0)
        return weights

    def graphs(self, blocks: Iterator[Tensor]) -> list[Data]:
        if self.pooled:
            each = (self._sums(windows, pool=True) for windows in blocks)
            total = reduce(lambda a, b: {name: a[name] + b[name] for name in a}, each)
            return self._cases(self._features(total), total)
        cases = [case for windows in blocks for case in self._from_windows(windows)]
        if self.baseline:
            usual = torch.stack([case.x for case in cases]).median(0).values
            for case in cases:
                case.x = case.x - usual
        return cases

    def _sums(self, windows: Tensor, *, pool: bool = False) -> Sums:
        length = self._spectra.samples
        segments = windows.unfold(2, length, length // 2)
        return self._spectra.sums(
            segments.transpose(0, 1).flatten(1, 2)[None] if pool else segments
        )

    def _from_windows(self, windows: Tensor) -> list[Data]:
        needed = self._spectra.coupling or not (self._raw or self.steps)
        sums = self._sums(windows) if needed else {}
        if self._raw:
            x = windows[..., None] / _USUAL_MICROVOLTS
        elif self.steps:
            parts = windows.unflatten(2, (self.steps, -1)).unbind(2)
            x = torch.stack([self._features(self._sums(part)) for part in parts], dim=2)
        else:
            x = self._features(sums)
        return self._cases(x, sums)

    def _features(self, sums: Sums) -> Tensor:
        """[cases, nodes, features]. The constants put a usual EEG near zero."""
        spectra, power = self._spectra, self._spectra.power(sums)
        others = max(len(self.channels) - 1, 1)
        makers = {
            "band_power": lambda: power.log10() - 1,
            "relative_power": lambda: (power / power.mean(-1, keepdim=True)).log10(),
            "differential_entropy": lambda: spectra.entropy(sums) - 2.5,
            "strength": lambda: (spectra.within_bands(sums).sum(-1).mT - 1) / others * 4 - 1,
            "covariance": lambda: self._covariance(sums),
        }
        made = [makers[name]() for name in self.features]  # [cases, channels, (values,) bands]
        x = torch.cat([part if part.ndim == 4 else part[:, :, None] for part in made], dim=2)
        return x.permute(0, 3, 1, 2).flatten(1, 2) if self.layers else x.flatten(2)

    def _covariance(self, sums: Sums) -> Tensor:
        logs = self._spectra.log_covariance(sums)
        return 2 * (logs + 1.5 * identity_like(logs)).permute(0, 2, 3, 1)

    def _cases(self, x: Tensor, sums: Sums) -> list[Data]:
        if not self._spectra.coupling:
            return [Data(x=own) for own in x]
        adj = self._edges(self._spectra.within_bands(sums), self._spectra.between_bands(sums))
        return [Data(x=own, adj=edges) for own, edges in zip(x, adj, strict=True)]

    def _edges(self, within: Tensor, between: Tensor) -> Tensor:
        """[cases, bands, channels, channels] and [cases, channels, bands, bands] → adjacency"""
        within = (within + within.mT) / 2 * (1 - identity_like(within))
        if not self.layers:
            return strongest(within.mean(1), self.neighbours)
        bands, channels = identity_like(between), identity_like(within)
        adj = torch.einsum("cbij,ab->caibj", strongest(within, self.neighbours), bands)
        adj = adj + torch.einsum("ciab,ij->caibj", between * (1 - bands), channels)
        return adj.flatten(3).flatten(1, 2)
