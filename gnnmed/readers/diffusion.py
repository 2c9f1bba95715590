"""Diffusion scans with their tables of b-values and b-vectors."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gnnmed.anatomy.meshes import unit
from gnnmed.anatomy.qspace import UNWEIGHTED, Scheme
from gnnmed.errors import InputError
from gnnmed.readers.arrays import read_matrix

_MOST_VOLUMES = 1024


def read_scheme(bvals: Path, bvecs: Path) -> tuple[Scheme, NDArray[np.bool_]]:
    """The weighted volumes' scheme, and which volumes those are. Tables may lie either way."""
    strengths, vectors = read_matrix(bvals).values.ravel(), read_matrix(bvecs).values
    if len(strengths) > _MOST_VOLUMES or not (np.isfinite(strengths) & (strengths >= 0)).all():
        rule = f"The file must hold up to {_MOST_VOLUMES} b-values, none of them negative."
        raise InputError(rule, file=bvals)
    weighted = strengths > UNWEIGHTED
    if weighted.all() or weighted.sum() < 6:
        rule = f"A scan needs a volume with b ≤ {UNWEIGHTED} and six with more."
        raise InputError(rule, file=bvals, mend="Check that the unit is s/mm².")
    vectors = vectors.T if len(vectors) == 3 else vectors
    if vectors.shape != (len(strengths), 3):
        rule = f"There are {len(strengths)} b-values, but the b-vectors are {vectors.shape}."
        raise InputError(rule, file=bvecs, mend="Check that the files belong together.")
    usable = np.isfinite(vectors).all(1) & (np.abs(vectors).sum(1) > 0)
    if not usable[weighted].all():
        place = f"volume {(weighted & ~usable).argmax() + 1}"
        mend = "Remove derived volumes, such as the trace."
        raise InputError("A weighted volume has no direction.", file=bvecs, place=place, mend=mend)
    return Scheme(strengths[weighted], unit(vectors[weighted])), weighted
