"""Heartbeats in an electrocardiogram of any leads."""

import torch
from torch import Tensor
from torch.nn import functional

BEFORE, AFTER = 0.25, 0.45
"""Seconds of a beat on each side of its QRS complex."""

_QRS_SECONDS = 0.1
_REFRACTORY_SECONDS = 0.25


def find_beats(leads: Tensor, rate: float) -> Tensor:
    """[leads, samples] → the sample at the middle of each QRS complex.

    As in Pan and Tompkins (1985), these are the peaks of the smoothed square of the slope. Each
    lead's part is capped, so that a spike in one of them is not taken for a beat.
    """
    from scipy.signal import find_peaks

    lag = max(round(rate / 100), 1)
    slopes = functional.pad(leads[:, 2 * lag :] - leads[:, : -2 * lag], (lag, lag)).square()
    slopes = slopes.minimum(slopes.quantile(0.99, dim=1, keepdim=True)).sum(0)
    taper = torch.hann_window(2 * round(_QRS_SECONDS * rate) + 1, periodic=False)
    energy = functional.conv1d(slopes[None], taper[None, None], padding="same")[0]
    least = 0.3 * float(energy.quantile(0.97))
    peaks, _ = find_peaks(energy.numpy(), height=least, distance=_REFRACTORY_SECONDS * rate)
    return torch.from_numpy(peaks)


def median_beat(leads: Tensor, beats: Tensor, rate: float) -> Tensor:
    """[leads, samples of a beat], measured from the level of the PR segment. Zero with no beat."""
    before, after = round(BEFORE * rate), round(AFTER * rate)
    beats = beats[(beats >= before) & (beats + after <= leads.shape[1])]
    if not len(beats):
        return leads.new_zeros(len(leads), before + after)
    beat = leads[:, beats[:, None] + torch.arange(-before, after)].quantile(0.5, dim=1)
    level = beat[:, before - round(0.1 * rate) : before - round(0.06 * rate)]
    return beat - level.mean(1, keepdim=True)
