"""A recording in a study's channels, rate and band, read a stretch at a time.

Every filter is finite, so a stretch that is read with a margin equals the same stretch of the whole
recording filtered at once. A recording of days needs no more memory than one of minutes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gnnmed.readers.recordings.base import Recording, Samples

_RESAMPLING_MARGIN = 11
"""Samples, at the lower of the two rates, that scipy's polyphase filter reaches to each side."""
_NOTCH_HZ = 1.0


@cache
def band_filter(
    rate: float, high_pass: float | None, low_pass: float | None, notches: tuple[float, ...]
) -> Samples:
    """A symmetric kernel that passes the whole band, with the transitions outside it."""
    from scipy.signal import firwin

    def below(cutoff: float, width: float) -> Samples:
        if cutoff >= rate / 2:
            return np.ones(1)
        return firwin(2 * math.ceil(1.65 * rate / width) + 1, cutoff, fs=rate)

    terms = [np.ones(1)]
    if low_pass:
        width = max(low_pass / 8, min(2, low_pass / 2))
        terms = [below(low_pass + width / 2, width)]
    if high_pass:
        width = min(high_pass, 2)
        terms.append(-below(high_pass - width / 2, width))
    kernel = _centred_sum(terms)
    for hertz in notches:
        stop = [below(hertz - _NOTCH_HZ, _NOTCH_HZ), -below(hertz + _NOTCH_HZ, _NOTCH_HZ)]
        kernel = np.convolve(kernel, _centred_sum([np.ones(1), *stop]))
    return kernel


def _centred_sum(kernels: Sequence[Samples]) -> Samples:
    length = max(map(len, kernels))
    return np.sum([np.pad(kernel, (length - len(kernel)) // 2) for kernel in kernels], axis=0)


@dataclass(frozen=True)
class Stream:
    recording: Recording
    weights: NDArray[np.float64]
    """[the study's channels, the file's], with the change of unit."""
    levels: NDArray[np.float64]
    """Each file channel's usual value, taken off first: some amplifiers add millivolts."""
    rate: float
    kernel: Samples

    @property
    def length(self) -> int:
        return math.floor(self.recording.seconds * self.rate + 1e-6)

    def read(self, start: int, stop: int) -> tuple[Samples, NDArray[np.bool_]]:
        """[channels, samples], and the samples at which the file has no value."""
        from scipy.signal import oaconvolve

        margin = len(self.kernel) // 2
        first, last = max(start - margin, 0), min(stop + margin, self.length)
        values, lost = np.zeros((len(self.weights), last - first)), np.zeros(last - first, bool)
        used, rates = self.weights.any(0), np.array(self.recording.rates)
        for rate in np.unique(rates[used]):
            channels = np.flatnonzero(used & (rates == rate)).tolist()
            part, gaps = self._resampled(channels, rate, first, last)
            values += part
            lost[gaps] = True
        if margin:
            edges = (first - (start - margin), stop + margin - last)
            values = np.pad(values, [(0, 0), edges], "reflect")
            values = oaconvolve(values, self.kernel[None], "valid", axes=1)
        return values, lost[start - first : stop - first]

    def _resampled(
        self, channels: list[int], rate: float, first: int, last: int
    ) -> tuple[Samples, NDArray[np.int64]]:
        from scipy.signal import resample_poly

        up, down = Fraction(self.rate / rate).limit_denominator(100_000).as_integer_ratio()
        margin = 0 if up == down else math.ceil(_RESAMPLING_MARGIN * max(up / down, 1))
        cycle = max(first - margin, 0) // up  # Both grids have a sample at the start of a cycle.
        end = min(math.ceil((last + margin) * down / up), round(self.recording.seconds * rate))
        values = self.recording.read(channels, cycle * down, end) - self.levels[channels, None]
        missing = ~np.isfinite(values)
        values[missing] = 0
        values = self.weights[:, channels] @ values
        if up != down:
            values = resample_poly(values, up, down, 1, window=("kaiser", 8.6), padtype="edge")
        skip = first - cycle * up
        values = values[:, skip : last - cycle * up]
        gaps = np.flatnonzero(missing.any(0)) * up // down - skip
        short = last - first - values.shape[1]
        gaps = gaps[(gaps >= 0) & (gaps < last - first)]
        return np.pad(values, [(0, 0), (0, short)], "edge"), gaps
