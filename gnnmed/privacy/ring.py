"""Fixed-point coding in the integers modulo 2⁶⁴, where masks cancel exactly.

A step is 2⁻³² of the clip. Each of k sites keeps to a k-th of the signed range, so a total cannot
wrap. With 2,000 sites that is 10⁶ clips a site: more than the largest cohort and noise can reach.
"""

import numpy as np
import torch
from torch import Tensor

from gnnmed.privacy.keystream import Words

_STEPS_PER_CLIP = 2.0**32


def encode(values: Tensor, *, clip: float, sites: int) -> Words:
    """Round `values` into the ring, and append a zero that shows whether masks cancelled."""
    limit = 0.999 * 2.0**63 / sites
    steps = (values.double() * (_STEPS_PER_CLIP / clip)).nan_to_num_(0).clamp_(-limit, limit)
    words = np.zeros(len(values) + 1, "<i8")
    words[:-1] = steps.round_().numpy()
    return words.view("<u8")


def decode(words: Words, *, clip: float) -> Tensor:
    if words[-1]:
        raise ValueError("the masks did not cancel")
    return torch.from_numpy(words[:-1].view("<i8") * (clip / _STEPS_PER_CLIP))
