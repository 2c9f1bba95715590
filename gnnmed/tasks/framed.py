"""What the targets that label parts of a scan share."""

from collections.abc import Iterator
from typing import Any, ClassVar

from torch import Tensor

from gnnmed.frames.base import Frame
from gnnmed.graphs.base import Layout
from gnnmed.layers.pooling import by_case
from gnnmed.pyg import Data
from gnnmed.records.record import Record
from gnnmed.tasks.base import Task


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
