"""Secret randomness for noise and sampling."""

import hashlib
import math
import os

import numpy as np
import torch
from torch import Tensor

from gnnmed.privacy.keystream import Keystream

_PAIRS = 1 << 13
"""Transformed at a time: few enough to stay in the processor's cache."""


class SecretRandom:
    """A cryptographic generator, keyed by the operating system unless a simulator gives a key."""

    def __init__(self, key: bytes | None = None) -> None:
        key = os.urandom(32) if key is None else key
        self._stream, self._seeds = Keystream(key), Keystream(hashlib.sha256(key).digest())

    def seed(self) -> int:
        """For a generator that is not cryptographic. It tells nothing of the other values."""
        return int(self._seeds.fill(np.empty(1, "<u8"))[0])

    def uniform(self, count: int) -> Tensor:
        """float64 values strictly between 0 and 1."""
        words = self._stream.fill(np.empty(count, "<u8"))
        words >>= 12
        values = words.view("<i8") + 0.5
        values *= 2.0**-52
        return torch.from_numpy(values)

    def normal(self, count: int) -> Tensor:
        """Standard normal float64 values, by the Box–Muller transform.

        One tangent t of half the angle gives both its cosine, 2/(1 + t²) − 1, and its sine.
        """
        values = self.uniform(count + count % 2).numpy()
        firsts, seconds = values.reshape(2, -1)
        for start in range(0, len(firsts), _PAIRS):
            first, second = firsts[start : start + _PAIRS], seconds[start : start + _PAIRS]
            radius, tangent = np.sqrt(-2 * np.log(first)), np.tan(math.pi * second)
            scale = 2 * radius / (1 + tangent * tangent)
            first[:], second[:] = scale - radius, scale * tangent
        return torch.from_numpy(values[:count])
