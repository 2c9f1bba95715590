"""The parts of a signal that were not acquired."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gnnmed.frames.signal import SignalFrame
from gnnmed.layers.pooling import by_case
from gnnmed.pyg import Data
from gnnmed.records.record import Record
from gnnmed.tasks.base import tasks
from gnnmed.tasks.framed import FrameTask, with_frames
from gnnmed.tasks.means import column_means, read_shares, tally_shares

if TYPE_CHECKING:
    from pandas import DataFrame

_METRICS = ["nrmse", "nrmse_interpolation", "coverage"]
_WEIGHTS = torch.tensor([0.4, 0.4, 0.2]).sqrt()


@tasks.register
class Reconstruction(FrameTask):
    """A case's error is the root mean square error over that of the signal, and 1 at most."""

    headline = "nrmse"
    lower_is_better = True
    frame = SignalFrame
    needs = 'graph.kind = "diffusion"'

    kind: str = "reconstruction"

    @property
    def outputs(self) -> int:
        return 1

    def label(self, case: Data, record: Record) -> bool:
        """`y` is the correction that each node needs, and whether it is known."""
        correction = (case.frame.truth - case.frame.interpolated) / case.frame.unit
        case.y = torch.stack([correction.nan_to_num(0), correction.isfinite()], dim=1)
        return bool(correction.isfinite().any())

    def loss(self, outputs: Tensor, graphs: Data) -> Tensor:
        correction, known = graphs.y.T
        errors = by_case(known * (outputs[:, 0] - correction).square(), graphs)
        counts = by_case(known, graphs)
        return torch.stack(
            [e.sum() / n.sum().clamp(min=1) for e, n in zip(errors, counts, strict=True)]
        )

    def _errors(self, outputs: Tensor, graphs: Data) -> Tensor:
        """[cases, 2]: the model's error, and the interpolation's."""
        rows = []
        for output, frame in with_frames(outputs, graphs):
            truth = frame.truth
            known = truth.isfinite()
            guesses = torch.stack([frame.predicted(output), frame.predicted(0 * output)])
            rows.append((guesses - truth)[:, known].norm(dim=1) / truth[known].norm())
        return torch.stack(rows).clamp(max=1)

    def _scores(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> Tensor:
        errors = self._errors(outputs, graphs)
        return torch.cat([errors, errors[:, :1] <= threshold.cpu()], dim=1)

    def nonconformity(self, outputs: Tensor, graphs: Data) -> Tensor:
        return self._errors(outputs, graphs)[:, 0]

    @property
    def tally_size(self) -> int:
        return 2 * len(_METRICS)

    @property
    def tally_unit(self) -> Tensor:
        return _WEIGHTS.repeat_interleave(2)

    def tally(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> Tensor:
        return tally_shares(self._scores(outputs, graphs, threshold), _WEIGHTS)

    def read(self, tally: Tensor) -> dict[str, float | None]:
        return dict(zip(_METRICS, read_shares(tally), strict=True))

    @property
    def truth_columns(self) -> list[str]:
        return _METRICS

    def report(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> dict[str, Any]:
        scores = self._scores(outputs, graphs, threshold)
        ceiling = [float(threshold)] * len(scores)
        return {**dict(zip(_METRICS, scores.T.tolist(), strict=True)), "nrmse_ceiling": ceiling}

    def metrics(self, predictions: "DataFrame") -> dict[str, float | None]:
        return column_means(predictions, _METRICS)

    def artefacts(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> list[dict[str, bytes]]:
        return [frame.files(output) for output, frame in with_frames(outputs, graphs)]
