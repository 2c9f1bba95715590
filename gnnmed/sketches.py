"""Short random projections that every machine makes alike."""

import hashlib
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


@lru_cache(maxsize=16)
def signs(name: str, count: int) -> Tensor:
    """Public values of ±1 that look random, and are the same on every machine."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(name.encode()).digest(count), np.uint8))
    return torch.from_numpy(bits[:count]).float() * 2 - 1


def sketch(values: Tensor, width: int) -> Tensor:
    """[…, any] → […, width]: a count sketch, which keeps lengths on average."""
    signed = values * signs("sketch", values.shape[-1]).to(values)
    padded = functional.pad(signed, (0, -values.shape[-1] % width))
    return padded.unflatten(-1, (-1, width)).sum(-2)
