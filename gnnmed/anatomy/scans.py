"""Arrays that know where they are in the world."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Affine = NDArray[np.float64]


class Scan(NamedTuple):
    values: NDArray[Any]
    """[channels, *shape], with two or three axes in the shape."""
    affine: Affine
    """From indices to millimetres. A volume's world runs to the right, front and top."""

    @property
    def grid(self) -> "Grid":
        return Grid(self.values.shape[1:], self.affine)


class Grid(NamedTuple):
    shape: Sequence[int]
    affine: Affine

    @property
    def spacing(self) -> NDArray[np.float64]:
        return np.linalg.norm(self.affine[:-1, :-1], axis=0)

    def world(self, indices: NDArray[Any]) -> NDArray[np.float64]:
        """[points, axes] indices → millimetres."""
        return indices @ self.affine[:-1, :-1].T + self.affine[:-1, -1]

    def corners(self) -> NDArray[np.float64]:
        return self.world(np.array(list(itertools.product(*[(-0.5, n - 0.5) for n in self.shape]))))

    def upright(self, spacing: float) -> "Grid":
        """The grid of square voxels along the world's axes that covers this one.

        It depends on the box that is covered alone, not on how its voxels were stored.
        """
        corners = self.corners()
        low, high = corners.min(0), corners.max(0)
        shape = np.maximum(1, np.floor((high - low) / spacing + 0.501)).astype(int)
        affine = np.diag([*[spacing] * len(shape), 1.0])
        affine[:-1, -1] = (low + high - (shape - 1) * spacing) / 2
        return Grid(tuple(shape.tolist()), affine)


def resample(
    values: NDArray[Any], source: Grid, target: Grid, *, nearest: bool = False, fill: Any = None
) -> NDArray[Any]:
    """`values` on another grid. Beyond the source they are `fill`, or else its nearest edge."""
    mapping = np.linalg.solve(source.affine, target.affine)
    if np.allclose(mapping, mapping.round(), atol=1e-4):
        mapping = mapping.round()
        if (mapping == np.eye(len(mapping))).all() and tuple(source.shape) == tuple(target.shape):
            return values
    if not nearest:
        # Coarser voxels must average the finer ones, not pick among them.
        blur = (np.linalg.norm(mapping[:-1, :-1], axis=1) - 1).clip(0) / 2
        values = ndimage.gaussian_filter(values, blur * (blur > 0.05), mode="nearest")
    return ndimage.affine_transform(
        values,
        mapping,
        output_shape=tuple(target.shape),
        order=0 if nearest or (mapping == mapping.round()).all() else 1,
        mode="nearest" if fill is None else "grid-constant",
        cval=fill or 0,
    )


def normalise(
    values: NDArray[np.float32], window: tuple[float, float] | None = None
) -> NDArray[np.float32]:
    """Intensity of order one, by the image's own statistics or by a fixed window.

    Voxels at the image's minimum are padding or masked out, and do not count.
    """
    if window:
        low, high = window
        return (4 * (values.clip(low, high) - low) / (high - low) - 2).astype(np.float32)
    signal = values[values > values.min()]
    if not signal.size or signal.min() == signal.max():
        signal = values
    low, high = np.percentile(signal, [0.5, 99.5]).tolist()
    low, high = (low, high) if high > low else (float(signal.min()), float(signal.max()))
    signal = signal.clip(low, high)
    centre, spread = float(signal.mean()), float(signal.std()) or 1.0
    return ((np.minimum(values, high) - centre) / spread).clip(-5).astype(np.float32)
