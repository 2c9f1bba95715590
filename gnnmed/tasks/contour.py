"""One closed outline on a picture, learnt from masks and scored as the region that it encloses."""

import io
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from scipy import ndimage
from torch import Tensor

from gnnmed.anatomy.scans import Grid
from gnnmed.errors import InputError
from gnnmed.extras import require
from gnnmed.frames.base import LabelFrame, LabelMap
from gnnmed.frames.grid import GridFrame
from gnnmed.graphs.base import Layout
from gnnmed.pyg import Data
from gnnmed.records.record import Record
from gnnmed.tasks.base import tasks
from gnnmed.tasks.segmentation import Segmentation, relabel


def outline(region: NDArray[np.bool_], points: int) -> NDArray[np.float64]:
    """[points, 2] indices, evenly spaced and clockwise round a region's largest piece."""
    pieces, _ = ndimage.label(region)
    largest = ndimage.binary_fill_holes(pieces == 1 + np.bincount(pieces.ravel())[1:].argmax())
    found = require("skimage.measure", "imaging").find_contours(np.pad(largest, 1), 0.5)
    line = max(found, key=len) - 1
    rows, columns = line.T
    if columns[:-1] @ rows[1:] < rows[:-1] @ columns[1:]:
        line = line[::-1]
    along = np.concatenate([[0], np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()])
    stops = np.linspace(0, along[-1], points, endpoint=False)
    return np.stack([np.interp(stops, along, axis) for axis in line.T], axis=1)


@tasks.register
class Contour(Segmentation):
    """Outputs are (row, column) pairs, which run from −1 to 1 across the picture."""

    per_node = False
    default_model = "contour_gcn"

    kind: str = "contour"
    classes: list[str] = Field(["background", "inside"], min_length=2, max_length=2)
    refine: Literal[False] = False
    points: int = Field(32, ge=4, le=512)

    def check(self, layout: Layout) -> None:
        if layout.grid != 2:
            raise ValueError('target.kind = "contour" needs pictures with graph.nodes = "grid".')

    @property
    def outputs(self) -> int:
        return 2 * self.points

    def label(self, case: Data, record: Record) -> bool:
        case.y = torch.zeros(1, self.points, 2)
        if case.frame.truth is None:
            return False
        case.frame = relabel(case.frame, self.classes, record)
        region = case.frame.truth.numpy() == 1
        if not region.any():
            mend = "Mend the mask, or exclude the patient."
            raise InputError(
                "There is no region to outline.", file=record.files["labels"], mend=mend
            )
        case.y[0] = torch.from_numpy((2 * outline(region, self.points) + 1) / region.shape - 1)
        return True

    def loss(self, outputs: Tensor, graphs: Data) -> Tensor:
        """The mean distance between matched points, from whichever start matches best."""
        index = torch.arange(self.points)
        turned = graphs.y[:, (index[:, None] + index) % self.points]
        gaps = turned - outputs.view(-1, 1, self.points, 2)
        return (gaps.square().sum(-1) + 1e-6).sqrt().mean(-1).amin(-1)

    def chances(self, outputs: Tensor) -> None:  # type: ignore[override]
        return None

    def explained(self, outputs: Tensor, graphs: Data) -> Tensor:
        """The enclosed area."""
        rows, columns = outputs.view(len(outputs), -1, 2).unbind(-1)
        return (columns * rows.roll(-1, 1) - rows * columns.roll(-1, 1)).sum(1) / 2

    def _pixels(self, output: Tensor, grid: Grid) -> NDArray[np.float64]:
        places = output.detach().cpu().view(-1, 2).clamp(-1, 1).double().numpy()
        return ((places + 1) * grid.shape - 1) / 2

    def _maps(self, outputs: Tensor, graphs: Data) -> list[tuple[LabelMap, LabelFrame]]:
        fill = require("skimage.draw", "imaging").polygon2mask

        def enclosed(output: Tensor, frame: GridFrame) -> LabelMap:
            region = fill(tuple(frame.shape), self._pixels(output, frame.native))
            return LabelMap(region.astype(np.int16), None)

        return [(enclosed(o, f), f) for o, f in zip(outputs, graphs.frame, strict=True)]

    def artefacts(self, outputs: Tensor, graphs: Data, threshold: Tensor) -> list[dict[str, bytes]]:
        cases = super().artefacts(outputs, graphs, threshold)
        for files, output, frame in zip(cases, outputs, graphs.frame, strict=True):
            text, points = io.BytesIO(), self._pixels(output, frame.native)
            np.savetxt(text, points, "%.2f", ",", header="row,column", comments="")
            files[".outline.csv"] = text.getvalue()
        return cases
