"""Clip one vector per patient and add them up."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

SMALLEST_CLIP, LARGEST_CLIP = 1e-3, 1024.0

_MARGIN = 1 - 1e-3
"""Vectors are clipped a little short, to leave room for rounding in float32."""
_UNDERFLOW = 1e-18
"""More than a float32 norm can lose when the squares of tiny values round to zero."""
_VAST = 1e15
"""A norm that counts as infinite. Far above it, scaled values would be so near to zero that float32
could round them up to double."""
_RUN = 1 << 16
"""The most squares added at once: a longer sum in float32 can lose more than the margin."""


class Outer(NamedTuple):
    """For each patient, the outer product of two rows, which is never formed."""

    left: Tensor
    right: Tensor


Vectors = Sequence[Tensor | Outer]
"""One vector per patient, in pieces laid end to end. A piece's first axis is the patient."""


def _norms(piece: Tensor | Outer) -> Tensor:
    if isinstance(piece, Outer):
        left, right = torch.stack([_norms(rows) for rows in piece]).double().add_(_UNDERFLOW)
        return left * right
    if piece.shape[1] > _RUN:
        piece = torch.stack([_norms(run) for run in piece.split(_RUN, dim=1)], dim=1)
    return torch.linalg.vector_norm(piece, dim=1)


def _weighted_sum(piece: Tensor | Outer, weights: Tensor) -> Tensor:
    if isinstance(piece, Outer):
        return torch.mm(piece.left.T * weights.to(piece.left.dtype), piece.right).view(1, -1)
    return torch.mm(weights.to(piece.dtype), piece)


@torch.no_grad()
def clipped_sum(vectors: Vectors, *, clip: float, patients: int) -> tuple[Tensor, Tensor]:
    """The float64 sum of the clipped vectors, and which patients' were finite and so counted."""
    pieces = [p if isinstance(p, Outer) else p.reshape(p.shape[0], -1) for p in vectors]
    each = torch.stack([_norms(piece) for piece in pieces], dim=1).double().add_(_UNDERFLOW)
    norms = torch.linalg.vector_norm(each, dim=1)
    if norms.shape != (patients,):
        raise ValueError(f"{len(norms)} vectors for {patients} patients")
    finite = norms < _VAST
    if not finite.all():
        norms = norms[finite]
        pieces = [
            Outer(*(r[finite] for r in p)) if isinstance(p, Outer) else p[finite] for p in pieces
        ]
    weights = (clip * _MARGIN / norms).clamp_(max=1)[None]
    return torch.cat([_weighted_sum(piece, weights) for piece in pieces], dim=1)[0].double(), finite
