"""A number within a declared range, such as brain age."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pydantic import field_validator
from torch import Tensor
from torch.nn import functional

from gnnmed.pyg import Data
from gnnmed.records.record import Record
from gnnmed.tasks.base import Chart, Task, tasks
from gnnmed.tasks.measures import as_written, mean_of_known, share

if TYPE_CHECKING:
    from pandas import DataFrame

_ANCHOR = 0.35
_UNIT = (0.6, 0.47, 0.47, 0.43, 0.43)
"""The weights in a tally: error, its square, the mean's squared error, covered and missed."""


@tasks.register
class Regression(Task):
    """The prior is the target's mean and standard deviation, in which the model's output is read.

    The loss is log cosh of the error in standard deviations: quadratic nearby and linear far off,
    so that an outlier's gradient is bounded before it is clipped. With an output of one worth half
    a standard deviation it has the logistic loss's curvature, so every model's recipe holds.
    """

    headline = "mae"
    lower_is_better = True

    kind: str = "regression"
    column: str
    range: tuple[float, float]

    @field_validator("range")
    @classmethod
    def _rises(cls, span: tuple[float, float]) -> tuple[float, float]:
        if not -1e15 < span[0] < span[1] < 1e15:
            raise ValueError("A range runs from the lowest value to the highest, within ±1e15.")
        return span

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def outputs(self) -> int:
        return 1

    @property
    def _middle(self) -> float:
        return sum(self.range) / 2

    @property
    def _reach(self) -> float:
        return self.range[1] - self._middle

    def encode(self, record: Record) -> Tensor | None:
        value = record.number(self.column, *self.range)
        return None if math.isnan(value) else torch.tensor(value)

    def blank(self) -> Tensor:
        return torch.tensor(self._middle)

    def first_prior(self) -> Tensor:
        return torch.tensor([self._middle, self._reach / 3])

    def summary(self, y: Tensor) -> Tensor:
        """Chebyshev's terms: 2u² − 1 spans as much as u does, so it loses less to noise than u²."""
        u = (y - self._middle) / self._reach
        terms = torch.stack([u, 2 * u**2 - 1], dim=1) * ((1 - _ANCHOR**2) / 2) ** 0.5
        return functional.pad(terms, (0, 1), value=_ANCHOR)

    def prior(self, total: Tensor, noise: float) -> Tensor:
        patients = max(float(total[2]), 2 * noise, _ANCHOR) / _ANCHOR
        scale = patients * ((1 - _ANCHOR**2) / 2) ** 0.5
        mean, second = (total[:2] / scale).clamp(-1, 1).tolist()
        variance = max((second + 1) / 2 - mean**2, noise / scale, 1e-8)
        return torch.tensor(
            [self._middle + mean * self._reach, min(variance, 1) ** 0.5 * self._reach]
        )

    def place(self, outputs: Tensor, prior: Tensor) -> Tensor:
        return prior[0] + outputs * prior[1] / 2

    def loss(self, outputs: Tensor, graphs: Data) -> Tensor:
        error = (outputs[:, 0] - graphs.y) / graphs.prior[:, 1]
        return torch.logaddexp(error, -error) - math.log(2)

    def _estimate(self, outputs: Tensor) -> Tensor:
        return outputs[:, 0].clamp(*self.range)

    def nonconformity(self, outputs: Tensor, graphs: Data) -> Tensor:
        error = (self._estimate(outputs) - graphs.y).abs()
        return error / (error + graphs.prior[:, 1])

    @property
    def tally_size(self) -> int:
        return len(_UNIT)

    @property
    def tally_unit(self) -> Tensor:
        return torch.tensor(_UNIT, dtype=torch.float64)

    def tally(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> Tensor:
        """An error counts as half the range at most."""
        error, naive = (
            ((guess - graphs.y).abs() / self._reach).clamp(max=1)
            for guess in (self._estimate(outputs), graphs.prior[:, 0])
        )
        covered = self.nonconformity(outputs, graphs) <= threshold
        rows = torch.stack([error, error**2, naive**2, covered, ~covered], dim=1)
        return rows * self.tally_unit.to(rows)

    def read(self, tally: Tensor) -> dict[str, float | None]:
        error, squared, naive, covered, missed = (tally / self.tally_unit).tolist()
        mean, mean_square = (share(x, covered + missed - x) for x in (error, squared))
        return {
            "mae": mean and mean * self._reach,
            "rmse": mean_square and mean_square**0.5 * self._reach,
            "r2": 1 - max(squared, 0) / naive if naive > 1e-6 else None,
            "coverage": share(covered, missed),
        }

    def report(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> dict[str, Any]:
        estimate, margin = self._estimate(outputs), graphs.prior[:, 1] * threshold / (1 - threshold)
        return {
            "label": as_written(graphs.y),
            "prediction": as_written(estimate),
            "low": as_written((estimate - margin).clamp(*self.range)),
            "high": as_written((estimate + margin).clamp(*self.range)),
        }

    def chart(self, predictions: "DataFrame") -> Chart:
        ranked = predictions.sort_values("prediction")[["prediction", "label"]].to_numpy(float)
        tenths = np.array_split(ranked, min(10, len(ranked)))
        said, seen = np.array([tenth.mean(0) for tenth in tenths]).T
        return Chart(
            "Agreement",
            "Means over each tenth of the cases, by prediction. The dotted line is equality.",
            (f"Predicted {self.column}", f"Observed {self.column}"),
            {"": (said, said), "cases": (said, seen)},
        )

    def metrics(self, predictions: "DataFrame") -> dict[str, float | None]:
        truth, estimate, low, high = (
            predictions[name].to_numpy(float) for name in ("label", "prediction", "low", "high")
        )
        error, varies = estimate - truth, len(np.unique(truth)) > 1
        squared = mean_of_known((error**2).tolist())
        related = varies and np.ptp(estimate) > 0
        return {
            "mae": mean_of_known(np.abs(error).tolist()),
            "rmse": squared and squared**0.5,
            "r2": float(1 - squared / truth.var()) if varies else None,
            "correlation": float(np.corrcoef(truth, estimate)[0, 1]) if related else None,
            "bias": mean_of_known(error.tolist()),
            "coverage": mean_of_known(((low <= truth) & (truth <= high)).tolist()),
            "interval_width": mean_of_known((high - low).tolist()),
        }
