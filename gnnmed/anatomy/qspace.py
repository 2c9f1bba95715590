"""The directions and strengths of diffusion weighting, and interpolation between them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import eval_legendre

UNWEIGHTED = 50
"""The largest b-value, in s/mm², that counts as zero."""
_SHELL_GAP = 100
_SMOOTHING = 0.006


class Scheme(NamedTuple):
    """The weighted volumes of a scan."""

    strengths: NDArray[np.float64]
    directions: NDArray[np.float64]
    """[volumes, 3] unit vectors. A direction and its opposite are the same."""

    def shells(self) -> NDArray[np.int64]:
        """Each volume's shell: a run of b-values with no wide gap in it."""
        ordered = np.sort(self.strengths)
        return np.searchsorted(ordered[1:][np.diff(ordered) > _SHELL_GAP], self.strengths, "right")

    def cosines(self) -> NDArray[np.float64]:
        return np.abs(self.directions @ self.directions.T).clip(0, 1)

    def distances(self) -> NDArray[np.float64]:
        """[volumes, volumes], in q-space, where the strongest shell has radius one."""
        radii = np.sqrt(self.strengths / self.strengths.max())
        squared = radii[:, None] ** 2 + radii**2 - 2 * np.outer(radii, radii) * self.cosines()
        return np.sqrt(squared.clip(0))

    def ranks(self) -> NDArray[np.int64]:
        """An order within each shell in which every direction is the farthest from those before."""
        ranks, cosines, shells = np.zeros(len(self.strengths), int), self.cosines(), self.shells()
        for shell in np.unique(shells):
            closeness = np.where(shells == shell, 0, np.inf)
            for rank in range(np.count_nonzero(shells == shell)):
                chosen = closeness.argmin()
                ranks[chosen], closeness = rank, np.maximum(closeness, cosines[chosen])
                closeness[chosen] = np.inf
        return ranks

    def spherical(self, acquired: NDArray[np.bool_], order: int = 8) -> NDArray[np.float64]:
        """[volumes, acquired]: spherical interpolation, shell by shell.

        This is the least-squares fit of even spherical harmonics with a Laplace-Beltrami penalty
        (Descoteaux et al. 2007), written with their kernel. A shell with nothing acquired takes
        the closest one's fit.
        """
        cosines, shells = self.cosines(), self.shells()
        kernel = np.full(cosines.shape, 1e4)  # The constant has no penalty.
        for degree in range(2, order + 1, 2):
            variance = (2 * degree + 1) / (4 * np.pi) / (degree * (degree + 1)) ** 2
            kernel += variance * eval_legendre(degree, cosines)
        matrix = np.zeros(cosines.shape)
        for shell in np.unique(shells):
            wanted = shells == shell
            gaps = np.abs(self.strengths - self.strengths[wanted].mean())
            source = (
                shell if (wanted & acquired).any() else shells[acquired][gaps[acquired].argmin()]
            )
            given = acquired & (shells == source)
            gram = kernel[np.ix_(given, given)] + _SMOOTHING * np.eye(given.sum())
            matrix[np.ix_(wanted, given)] = np.linalg.solve(gram, kernel[np.ix_(given, wanted)]).T
        return matrix[:, acquired]

    def tensor(self, acquired: NDArray[np.bool_]) -> NDArray[np.float64]:
        """[volumes, acquired]: a diffusion tensor's fit to the logarithm of the signal.

        A term in the square of b lets it follow the slower decay of strong weightings.
        """
        strength = (self.strengths / self.strengths.max())[:, None]
        outer = (self.directions[:, :, None] * self.directions[:, None]).reshape(-1, 9)
        design = np.hstack([strength * outer, strength**2, np.ones_like(strength)])
        return design @ _ridge(design[acquired])


def _ridge(design: NDArray[Any]) -> NDArray[np.float64]:
    return np.linalg.solve(design.T @ design + 1e-3 * np.eye(design.shape[1]), design.T)
