"""Surfaces, and values and labels on their vertices, as GIFTI or FreeSurfer files."""

import gzip
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import freesurfer
from nibabel.gifti import GiftiImage
from numpy.typing import NDArray

from gnnmed.anatomy.meshes import Mesh
from gnnmed.errors import InputError
from gnnmed.readers.damage import damage_reported
from gnnmed.readers.nifti import open_image, read_values
from gnnmed.readers.scans import is_volume


def _is_gifti(path: Path) -> bool:
    return path.name.lower().endswith((".gii", ".gii.gz"))


@contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    path.stat()
    rule, mend = f"The file cannot be read as {what}", "Save it as GIFTI or FreeSurfer does."
    with damage_reported(path, rule, mend), warnings.catch_warnings(action="ignore"):
        yield


def _gifti(path: Path) -> Any:
    """Parsed from memory, so that a file cannot name another file to read."""
    content = path.read_bytes()
    packed = path.suffix.lower() == ".gz"
    return GiftiImage.from_bytes(gzip.decompress(content) if packed else content)


def read_mesh(path: Path) -> Mesh:
    with _reading(path, "a surface"):
        if _is_gifti(path):
            vertices, faces = _gifti(path).agg_data(("pointset", "triangle"))
        else:
            vertices, faces, volume = freesurfer.read_geometry(path, read_metadata=True)
            if volume.get("valid", "").startswith("1"):
                vertices += volume["cras"]  # From the middle of its volume to the scanner's world.
        mesh = Mesh(np.array(vertices, float), np.array(faces, np.int32))
    if mesh.vertices.shape[1:] != (3,) or mesh.faces.shape[1:] != (3,) or not mesh.faces.size:
        raise InputError("The file holds no triangles.", file=path, mend="Name a surface's file.")
    if mesh.faces.min() < 0 or mesh.faces.max() >= len(mesh.vertices):
        raise InputError("A triangle names a vertex that does not exist.", file=path)
    if not np.isfinite(mesh.vertices).all() or not mesh.areas().any():
        raise InputError("The surface has no finite area.", file=path, mend="Export it again.")
    return mesh


def read_vertex_values(path: Path, vertices: int) -> NDArray[np.float64]:
    """One number a vertex, such as thickness. Gaps, as on the medial wall, become zero."""
    with _reading(path, "values on vertices"):
        if _is_gifti(path):
            values = _gifti(path).agg_data()
        elif is_volume(path):
            with open_image(path) as image:
                values = read_values(image, path)
        else:
            values = freesurfer.read_morph_data(path)
        values = np.asarray(values, float).ravel()
    _check_length(values, vertices, path)
    return np.where(np.isfinite(values), values, 0)


def read_vertex_labels(path: Path, vertices: int) -> tuple[NDArray[np.int16], list[str]]:
    """Positions in a list of names, which are those of the file's own table where it has one.

    A vertex that the file leaves out of every parcel has the name "0".
    """
    with _reading(path, "labels on vertices"):
        if _is_gifti(path):
            image = _gifti(path)
            values = np.asarray(image.agg_data()).ravel()
            table = {row.key: getattr(row, "label", "") for row in image.labeltable.labels}
        else:
            values, table = _annot(path)
        found, codes = np.unique(values, return_inverse=True)
        if len(found) > 4096 or (found != found.round()).any():
            raise InputError("Labels are a few whole numbers.", file=path, mend="Check the file.")
    _check_length(values, vertices, path)
    return codes.astype(np.int16), [table.get(key) or str(max(key, 0)) for key in map(int, found)]


def _annot(path: Path) -> tuple[NDArray[Any], dict[int, str]]:
    """Each vertex's colour, or −1 if the table lacks it, and the name of each colour.

    nibabel's own matching gives an unlisted colour its neighbour's name, and leaves gaps in the
    table's numbering out of its names but not out of its colours.
    """
    colours, rows, names = freesurfer.read_annot(path, orig_ids=True)
    if len(rows) > len(names):
        listed = rows.any(1)
        listed[0] |= listed.sum() < len(names)  # The first, "unknown", is often black.
        rows = rows[listed]
    named = zip(rows[:, 4].tolist(), names, strict=True)
    table = {colour: name.decode() for colour, name in reversed(list(named)) if colour}
    return np.where(np.isin(colours, list(table)), colours, -1), table


def _check_length(values: NDArray[Any], vertices: int, path: Path) -> None:
    if len(values) != vertices:
        rule = f"The file has {len(values):,} values, but its surface has {vertices:,} vertices."
        raise InputError(rule, file=path, mend="Check the subject and the hemisphere.")
