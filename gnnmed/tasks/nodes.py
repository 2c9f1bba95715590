"""What the targets that label parts of a scan share."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from gnnmed.frames.base import Frame
from gnnmed.graphs.base import Layout
from gnnmed.layers.pooling import by_case
from gnnmed.pyg import Data
from gnnmed.records.record import Record
from gnnmed.tasks.base import Task
from gnnmed.tasks.measures import share

if TYPE_CHECKING:
    from pandas import DataFrame


class FrameTask(Task):
    """A target whose labels come with the case's frame, and not from the table."""

    per_node: ClassVar[bool] = True
    frame: ClassVar[type[Frame]]
    needs: ClassVar[str]
    """The graphs that have that frame, in words."""

    def check(self, layout: Layout) -> None:
        if not issubclass(layout.frame, self.frame):
            raise ValueError(f'target.kind = "{self.kind}" needs {self.needs}.')

    @property
    def columns(self) -> list[str]:
        return []

    def encode(self, record: Record) -> None:
        return None

    def blank(self) -> Tensor:
        raise NotImplementedError("`label` gives every case its `y`.")


def with_frames(values: Tensor, graphs: Data) -> Iterator[tuple[Tensor, Any]]:
    return zip(by_case(values, graphs), graphs.frame, strict=True)


def tally_shares(shares: Tensor, weights: Tensor) -> Tensor:
    """[cases, k] from 0 to 1 → [cases, 2k]: each beside what it lacks of 1. NaN gives nothing.

    The squares of `weights`, [k], add up to one.
    """
    pairs = torch.stack([shares, 1 - shares], dim=2).nan_to_num(0)
    return (pairs * weights[:, None]).flatten(1).float()


def read_shares(tally: Tensor) -> list[float | None]:
    """The mean of each share over the patients who had one."""
    return [share(part, rest) for part, rest in tally.view(-1, 2).tolist()]


def column_means(predictions: "DataFrame", names: list[str]) -> dict[str, float | None]:
    means = {name: float(predictions[name].astype(float).mean()) for name in names}
    return {name: None if math.isnan(mean) else mean for name, mean in means.items()}
