"""Secret randomness for noise and sampling."""

import hashlib
import math
import os

import numpy as np
import torch
from torch import Tensor

from gnnmed.privacy.keystream import Keystream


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
        return torch.from_numpy(words.view("<i8")).double().add_(0.5).mul_(2.0**-52)

    def normal(self, count: int) -> Tensor:
        """Standard normal float64 values, by the Box–Muller transform."""
        radius, angle = self.uniform(count + count % 2).view(2, -1)
        radius.log_().mul_(-2).sqrt_()
        angle.mul_(2 * math.pi)
        return torch.cat([angle.cos().mul_(radius), angle.sin_().mul_(radius)])[:count]
