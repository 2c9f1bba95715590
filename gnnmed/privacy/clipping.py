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
        return _norms(piece.left) * _norms(piece.right)
    rows = piece.reshape(len(piece), -1)
    if rows.shape[1] > _RUN:
        runs = [torch.linalg.vector_norm(run, dim=1) for run in rows.split(_RUN, dim=1)]
        rows = torch.stack(runs, dim=1)
    return torch.linalg.vector_norm(rows, dim=1).double() + _UNDERFLOW


def _weighted_sum(piece: Tensor | Outer, weights: Tensor, kept: Tensor | slice) -> Tensor:
    if isinstance(piece, Outer):
        left = piece.left[kept] * weights[kept, None].to(piece.left.dtype)
        return (left.T @ piece.right[kept]).flatten()
    return weights[kept].to(piece.dtype) @ piece.reshape(len(piece), -1)[kept]


@torch.no_grad()
def clipped_sum(vectors: Vectors, *, clip: float, patients: int) -> tuple[Tensor, Tensor]:
    """The float64 sum of the clipped vectors, and which patients' were finite and so counted."""
    norms = torch.linalg.vector_norm(torch.stack([_norms(piece) for piece in vectors]), dim=0)
    if norms.shape != (patients,):
        raise ValueError(f"{len(norms)} vectors for {patients} patients")
    finite = norms.isfinite()
    weights = (clip * _MARGIN / norms).clamp(max=1)
    kept = slice(None) if finite.all() else finite
    return torch.cat([_weighted_sum(piece, weights, kept) for piece in vectors]).double(), finite
