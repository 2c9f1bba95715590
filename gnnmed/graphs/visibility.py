"""Visibility graphs of one channel: a node for each sample, linked to the samples it can see.

In the natural graph (Lacasa et al. 2008) two samples see each other if all between lie below the
straight line that joins them; in the horizontal graph (Luque et al. 2009), if all lie below both.
"""

from collections.abc import Iterator
from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from gnnmed.graphs.base import Layout, builders
from gnnmed.graphs.recorded import Recorded
from gnnmed.pyg import Data

_MOST_NODES = 2000
_FEATURES = ("value", "swing", "slope", "degree", "reach")


def visible(series: Tensor, *, horizontal: bool) -> Tensor:
    """[cases, samples] → [cases, samples, samples], true where two samples see each other."""
    lag = torch.arange(series.shape[1]) - torch.arange(series.shape[1])[:, None]
    rise = series[:, None].double() - series[:, :, None]
    height = (rise if horizontal else rise / lag).masked_fill(lag <= 0, -torch.inf)
    skyline = functional.pad(height.cummax(2).values[..., :-1], (1, 0), value=-torch.inf)
    seen = (height.clamp(max=0) if horizontal else height) > skyline
    return seen | seen.mT


@builders.register
class Visibility(Recorded):
    kind: str = "visibility"
    channels: list[str] = Field(min_length=1, max_length=1)
    horizontal: bool = False

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.samples > _MOST_NODES:
            raise ValueError(f"window × rate may be {_MOST_NODES} at most, not {self.samples}.")
        if self.reject:
            raise ValueError("A visibility graph has no unit, so reject does not apply. Remove it.")
        return self

    @property
    def window_values(self) -> int:
        return self.samples**2

    def describe(self) -> Layout:
        return Layout(self.samples, len(_FEATURES), feature_names=_FEATURES, tiled=self.tiled)

    def graphs(self, blocks: Iterator[Tensor]) -> list[Data]:
        """Heights are in units of the whole recording's standard deviation."""
        pieces = [block[:, 0] for block in blocks]
        spread = torch.cat(pieces).std().clamp(min=1e-30)
        lag = (torch.arange(self.samples) - torch.arange(self.samples)[:, None]).abs()
        cases = []
        for series in pieces:
            adj = visible(series, horizontal=self.horizontal).float()
            series, degree = series / spread, adj.sum(2)
            swing = series - series.mean(1, keepdim=True)
            sizes = [
                (part.abs() + 0.05).log() + 1 for part in (swing, *torch.gradient(series, dim=1))
            ]
            reach = (adj * lag).sum(2) / degree
            x = torch.stack([series.asinh(), *sizes, (degree / 4).log(), (reach / 3).log()], dim=2)
            cases += [Data(x=own, adj=edges) for own, edges in zip(x, adj, strict=True)]
        return cases
