"""Simulated sites whose scanners differ in contrast, evenness and noise."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gnnmed.cohort import Cohort
from gnnmed.records.partition import Partition
from gnnmed.records.survey import Survey
from gnnmed.study import Study


@dataclass(frozen=True)
class Scanner:
    gamma: float
    gain: float
    tilt: tuple[float, ...]
    """The change in gain from the middle of the image to its edge, along each axis."""
    noise: float
    """As a share of the image's range."""

    def __call__(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """[channels, *shape] as this scanner would have acquired it."""
        low = float(values.min())
        span = float(np.percentile(values, 99.5)) - low or 1.0
        image = ((values - low) / span) ** self.gamma
        axes = np.ix_(*map(np.arange, values.shape[1:]))
        for axis, tilt in zip(axes, self.tilt, strict=False):
            image *= 1 + tilt * (2 * axis / axis.size - 1)
        seed = int.from_bytes(hashlib.sha256(values.tobytes()).digest())
        image += self.noise * np.random.default_rng(seed).standard_normal(image.shape, np.float32)
        return (low + image * (self.gain * span)).astype(np.float32)


def scanners(options: Partition) -> dict[str, Scanner]:
    """Each site's scanner. The sites span every range evenly, each in a different order."""
    random = np.random.default_rng(options.seed)
    steps = np.linspace(-1, 1, options.sites)
    settings = options.scanners * np.stack([random.permutation(steps) for _ in range(6)], axis=1)
    return {
        f"site{at}": Scanner(
            gamma=1.3**gamma,
            gain=1.5**gain,
            tilt=tuple(0.1 * each for each in tilt),
            noise=0.015 * (options.scanners + noise),
        )
        for at, (gamma, gain, noise, *tilt) in enumerate(settings.tolist(), 1)
    }


@dataclass(frozen=True)
class ScannedCohort(Cohort):
    scanner_of: Mapping[tuple[str, str], Scanner]
    """By a patient's site and id in the cohort's own files."""

    def survey(self, study: Study) -> Survey:
        survey, find = super().survey(study), self.scanner_of.get
        survey.records = [replace(r, scanner=find((r.site, r.patient))) for r in survey.records]
        return survey
