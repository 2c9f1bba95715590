"""A whole connectome: the outputs are the edges above its diagonal, row by row.

Edges are in the builder's units, in which each patient's matrix has a root mean square of one.
"""

import io
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.pyg import Data
from gnnmed.records.record import Record
from gnnmed.tasks.base import Task, tasks
from gnnmed.tasks.means import column_means, read_shares, tally_shares

if TYPE_CHECKING:
    from pandas import DataFrame

_SCORES = 64
"""Quantiles of a case's errors that stand for them all in calibration."""
_RANGES = {"correlation": (-1.0, 1.0), "mae": (0.0, 2.0), "coverage": (0.0, 1.0)}


@tasks.register
class SuperResolution(Task):
    headline = "correlation"
    default_model = "gsr_net"
    baseline_model = "bilinear"

    kind: str = "super_resolution"
    regions: int = Field(ge=3, le=1000)
    """Of the fine atlas."""

    def check(self, layout: Layout) -> None:
        if layout.finer != self.regions:
            raise ValueError(
                f'This target needs graph.kind = "resolutions", with a fine view of {self.regions} '
                "regions."
            )

    @property
    def columns(self) -> list[str]:
        return []

    @property
    def outputs(self) -> int:
        return self.regions * (self.regions - 1) // 2

    def encode(self, record: Record) -> None:
        return None

    def blank(self) -> Tensor:
        return torch.zeros(self.outputs)

    def loss(self, outputs: Tensor, graphs: Data) -> Tensor:
        return (outputs - graphs.y).square().mean(1)

    def nonconformity(self, outputs: Tensor, graphs: Data) -> Tensor:
        ranks = ((torch.arange(_SCORES) + 0.5) * self.outputs / _SCORES).long()
        return _squashed((outputs - graphs.y).abs().sort(1).values[:, ranks])

    def _figures(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> dict[str, Tensor]:
        errors = (outputs - graphs.y).abs()
        found, true = (edges - edges.mean(1, keepdim=True) for edges in (outputs, graphs.y))
        return {
            "correlation": functional.cosine_similarity(found, true),
            "mae": errors.mean(1),
            "coverage": (_squashed(errors) <= threshold).float().mean(1),
        }

    @property
    def tally_size(self) -> int:
        return 2 * len(_RANGES)

    def tally(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> Tensor:
        figures = self._figures(outputs, graphs, threshold)
        parts = [(figures[name] - low) / (high - low) for name, (low, high) in _RANGES.items()]
        weights = outputs.new_full([len(parts)], len(parts) ** -0.5)
        return tally_shares(torch.stack(parts, dim=1).clamp(0, 1), weights)

    def read(self, tally: Tensor) -> dict[str, float | None]:
        return {
            name: None if part is None else low + part * (high - low)
            for (name, (low, high)), part in zip(_RANGES.items(), read_shares(tally), strict=True)
        }

    @property
    def truth_columns(self) -> list[str]:
        return list(_RANGES)

    def report(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> dict[str, Any]:
        """`margin` is how far an edge may lie from its prediction, at the study's coverage."""
        figures = self._figures(outputs, graphs, threshold)
        margin = [float(threshold / (1 - threshold))] * len(outputs)
        return {**{name: values.tolist() for name, values in figures.items()}, "margin": margin}

    def metrics(self, predictions: "DataFrame") -> dict[str, float | None]:
        return column_means(predictions, list(_RANGES))

    def artefacts(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> list[dict[str, bytes]]:
        return [{".connectome.csv": self._as_text(edges)} for edges in outputs]

    def _as_text(self, edges: Tensor) -> bytes:
        matrix, text = np.zeros((self.regions, self.regions)), io.BytesIO()
        matrix[np.triu_indices(self.regions, 1)] = edges.numpy(force=True)
        np.savetxt(text, matrix + matrix.T, fmt="%.4f", delimiter=",")
        return text.getvalue()


def _squashed(errors: Tensor) -> Tensor:
    return errors / (1 + errors)
