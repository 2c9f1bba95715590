"""Surfaces, and values and labels on their vertices, as GIFTI or annot."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import freesurfer, gifti
from numpy.typing import NDArray

from gnnmed.anatomy.meshes import Mesh
from gnnmed.report.overlays import palette


def surface_gifti(mesh: Mesh) -> bytes:
    points = gifti.GiftiDataArray(mesh.vertices.astype(np.float32), "pointset")
    triangles = gifti.GiftiDataArray(mesh.faces.astype(np.int32), "triangle")
    return gifti.GiftiImage(darrays=[points, triangles]).to_bytes()


def shape_gifti(values: NDArray[Any]) -> bytes:
    array = gifti.GiftiDataArray(values.astype(np.float32), "shape")
    return gifti.GiftiImage(darrays=[array]).to_bytes()


def label_gifti(labels: NDArray[Any], classes: Sequence[str]) -> bytes:
    table = gifti.GiftiLabelTable()
    for key, (name, colour) in enumerate(zip(classes, palette(len(classes)).tolist(), strict=True)):
        red, green, blue = colour
        table.labels.append(gifti.GiftiLabel(key, red, green, blue, float(key > 0)))
        table.labels[-1].label = name
    array = gifti.GiftiDataArray(labels.astype(np.int32), "label")
    return gifti.GiftiImage(labeltable=table, darrays=[array]).to_bytes()


def annot(labels: NDArray[Any], classes: Sequence[str]) -> bytes:
    """The format knows a label by its colour, so the lowest bits spell its number."""
    colours = np.pad(255 * palette(len(classes)), ((0, 0), (0, 1))).astype(np.int32)
    colours[0, :3] = 25  # Black would mean no label.
    colours[:, :3] = (colours[:, :3] & ~7) + (np.arange(len(classes))[:, None] >> [0, 3, 6] & 7)
    with tempfile.TemporaryDirectory(prefix="gnnmed-") as folder:
        path = Path(folder) / "labels.annot"
        freesurfer.write_annot(
            path, labels.astype(np.int32), colours, [c.encode() for c in classes]
        )
        return path.read_bytes()
