"""A class for every voxel, pixel or vertex. Nodes are trained, but the voxels are scored."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pydantic import ConfigDict, Field, field_validator
from torch import Tensor

from gnnmed.anatomy.overlap import dice_by_class, surface_distance
from gnnmed.errors import InputError, nearest
from gnnmed.frames.base import LabelFrame, LabelMap
from gnnmed.frames.grid import GridFrame
from gnnmed.graphs.base import Layout
from gnnmed.layers.pooling import by_case
from gnnmed.pyg import Data
from gnnmed.records.record import Record
from gnnmed.tasks.base import tasks
from gnnmed.tasks.framed import FrameTask, with_frames
from gnnmed.tasks.means import column_means, read_shares, tally_shares

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_LISTED = 8
"""Beyond this many structures, their separate Dice scores would be noise."""


def relabel(frame: LabelFrame, classes: list[str], record: Record) -> LabelFrame:
    """The frame with its truth in the study's classes."""
    assert frame.truth is not None
    renamed = {old.casefold(): new for old, new in record.reading.labels.items()}
    # A site that maps some of its numbers does not number its classes as the study does.
    known = {} if renamed else {str(index): index for index in range(len(classes))}
    known |= {name.casefold(): index for index, name in enumerate(classes)}
    if "0" not in known:
        renamed.setdefault("0", classes[0])
    codes = []
    for name in frame.names:
        other = name if name.casefold() in known else renamed.get("*", name)
        meant = renamed.get(name.casefold(), other)
        if meant.casefold() not in known:
            rule = f'The label "{meant}" is not a class. {nearest(meant, classes)}'
            mend = f'Map it in the cohort file: labels = {{ "{name}" = "{classes[-1]}" }}.'
            raise InputError(rule, file=record.files["labels"], mend=mend)
        codes.append(known[meant.casefold()])
    truth = np.array([*codes, -1], np.int16)[frame.truth.numpy()]
    return replace(frame, truth=torch.from_numpy(truth), names=classes)


@tasks.register
class Segmentation(FrameTask):
    """A case's nonconformity is 1 − Dice, so calibration gives a Dice that most cases reach."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    headline = "dice"
    frame = LabelFrame
    needs = "graphs of a volume, an image, a surface or a tree"

    kind: str = "segmentation"
    classes: list[str] = Field(min_length=2, max_length=256)
    """The first is the background, which is not scored."""
    farthest: float = Field(10.0, gt=0)
    """The cap on a structure's surface distance, in millimetres. A missed one gets it."""
    refine: bool = False
    """Relabel the uncertain voxels of each prediction by that scan's own appearance."""

    def check(self, layout: Layout) -> None:
        super().check(layout)
        if self.refine and layout.frame is not GridFrame:
            raise ValueError("target.refine is for volumes and pictures. Remove it.")

    @field_validator("classes")
    @classmethod
    def _names_differ(cls, classes: list[str]) -> list[str]:
        if len({name.casefold() for name in classes if name}) < len(classes):
            raise ValueError("Each class needs a name of its own.")
        return classes

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def label(self, case: Data, record: Record) -> bool:
        case.y = torch.zeros(case.num_nodes, len(self.classes))
        if case.frame.truth is not None:
            case.frame = relabel(case.frame, self.classes, record)
            case.y = case.frame.counts(len(self.classes))
        return bool(case.y.any())

    def loss(self, outputs: Tensor, graphs: Data) -> Tensor:
        """Cross-entropy and soft Dice over the voxels, each of which has its node's outputs."""
        losses = []
        for logits, y in zip(by_case(outputs, graphs), by_case(graphs.y, graphs), strict=True):
            # With nodes along the last axis, a softmax over few classes is ten times as fast.
            log, counts = logits.T.contiguous().log_softmax(0), y.T.contiguous()
            chances, sizes, true = log.exp(), counts.sum(0), counts.sum(1)
            dice = (2 * (chances * counts).sum(1) + 1) / (chances @ sizes + true + 1)
            entropy = -log.flatten().dot(counts.flatten()) / true.sum().clamp(min=1)
            losses.append(entropy + 1 - dice[1:].mean())
        return torch.stack(losses)

    def chances(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def explained(self, outputs: Tensor, graphs: Data) -> Tensor:
        """How much of the scan is found to be anything but background."""
        return 1 - self.chances(outputs)[:, 0]

    def _decode(self, outputs: Tensor, graphs: Data) -> list[tuple[LabelMap, LabelFrame]]:
        if not outputs.isfinite().all():
            raise FloatingPointError("The model's outputs are not finite.")
        return self._maps(outputs, graphs)

    def _maps(self, outputs: Tensor, graphs: Data) -> list[tuple[LabelMap, LabelFrame]]:
        cases = with_frames(self.chances(outputs), graphs)
        return [(frame.refined(p) if self.refine else frame.decode(p), frame) for p, frame in cases]

    def _dice(self, found: LabelMap, frame: LabelFrame) -> Tensor:
        """[classes]: the mean, then each structure's, which is NaN if rightly found nowhere."""
        if frame.truth is None:
            return torch.full((len(self.classes),), torch.nan)
        each = torch.from_numpy(
            dice_by_class(found.labels, frame.truth.numpy(), len(self.classes))[1:]
        )
        return torch.cat([each.nanmean().nan_to_num(1)[None], each]).float()

    def _distance(self, found: LabelMap, frame: LabelFrame) -> float:
        if frame.truth is None:
            return np.nan
        truth = frame.truth.numpy()
        labels = np.where(truth < 0, truth, found.labels)
        distances = [
            surface_distance(frame.border(labels == at), frame.border(truth == at), self.farthest)
            for at in range(1, len(self.classes))
            if (labels == at).any() or (truth == at).any()
        ]
        return float(np.mean(distances)) if distances else 0.0

    def nonconformity(self, outputs: Tensor, graphs: Data) -> Tensor:
        return 1 - torch.stack([self._dice(*case)[0] for case in self._decode(outputs, graphs)])

    @property
    def _listed(self) -> list[str]:
        return self.classes[1:] if 1 < len(self.classes) - 1 <= _MOST_LISTED else []

    @property
    def _metrics(self) -> list[str]:
        return ["dice", "surface_distance", "coverage", *(f"dice_{c}" for c in self._listed)]

    @property
    def _weights(self) -> Tensor:
        squares = torch.tensor([2.0, 1.0, 1.0, *(1 / len(self._listed) for _ in self._listed)])
        return (squares / squares.sum()).sqrt()

    @property
    def tally_size(self) -> int:
        return 2 * len(self._metrics)

    @property
    def tally_unit(self) -> Tensor:
        return self._weights.repeat_interleave(2)

    def tally(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> Tensor:
        scores = self._scores(self._decode(outputs, graphs), threshold)
        shares = torch.tensor([scores[name] for name in self._metrics]).T
        shares[:, 1] /= self.farthest
        return tally_shares(shares, self._weights)

    def read(self, tally: Tensor) -> dict[str, float | None]:
        means = read_shares(tally)
        means[1] = means[1] and means[1] * self.farthest
        return dict(zip(self._metrics, means, strict=True))

    def _scores(
        self, cases: list[tuple[LabelMap, LabelFrame]], threshold: Tensor
    ) -> dict[str, list[float]]:
        dice = torch.stack([self._dice(*case) for case in cases])
        return {
            "dice": dice[:, 0].tolist(),
            "surface_distance": [self._distance(*case) for case in cases],
            "coverage": (1 - dice[:, 0] <= threshold.cpu()).float().tolist(),
            **{f"dice_{c}": dice[:, at].tolist() for at, c in enumerate(self.classes) if at},
        }

    @property
    def truth_columns(self) -> list[str]:
        return [*self._metrics[:3], *(f"dice_{name}" for name in self.classes[1:])]

    def report(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> dict[str, Any]:
        cases = self._decode(outputs, graphs)
        sizes = {
            f"size_{name}": [frame.size(found.labels == at) for found, frame in cases]
            for at, name in enumerate(self.classes)
            if at
        }
        floor = [1 - float(threshold)] * len(cases)
        return {**self._scores(cases, threshold), "dice_floor": floor, **sizes}

    def metrics(self, predictions: "DataFrame") -> dict[str, float | None]:
        return column_means(predictions, self._metrics)

    def artefacts(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> list[dict[str, bytes]]:
        return [frame.files(found, self.classes) for found, frame in self._decode(outputs, graphs)]
