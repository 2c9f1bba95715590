"""From nodes back to the vertices of a surface."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from gnnmed.anatomy.meshes import Mesh
from gnnmed.frames.base import LabelFrame, LabelMap
from gnnmed.frames.surface_files import annot, label_gifti, shape_gifti, surface_gifti
from gnnmed.report.overlays import surface_overlay


@dataclass(frozen=True, kw_only=True, eq=False)
class MeshFrame(LabelFrame):
    vertices: Tensor
    faces: Tensor
    vertex_of: Tensor
    """[nodes]: the vertex that each node takes its label from."""
    nodes_of: Tensor
    """[vertices, k]: the nodes that each vertex takes its probabilities from."""
    blend: Tensor
    """[vertices, k]: their weights."""
    meshed: bool = False
    """Whether the surface was made from a mask, and so is in no file yet."""

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.vertices.double().numpy(), self.faces.numpy())

    @cached_property
    def _areas(self) -> NDArray[np.float64]:
        return self.mesh.areas()

    def counts(self, classes: int) -> Tensor:
        assert self.truth is not None
        shifted = self.truth[self.vertex_of].long() + 1
        return functional.one_hot(shifted, classes + 1)[:, 1:].float()

    def spread(self, chances: NDArray[np.float32]) -> Iterator[NDArray[np.float32]]:
        for column in chances.T:
            yield np.einsum("vk,vk->v", column[self.nodes_of.numpy()], self.blend.numpy())

    def border(self, region: NDArray[np.bool_]) -> NDArray[np.float64]:
        first, second, third = (region[corner] for corner in self.faces.numpy().T)
        crossing = self.faces.numpy()[(first != second) | (first != third)]
        return self.vertices.numpy()[np.unique(crossing[region[crossing]])]

    def size(self, region: NDArray[np.bool_]) -> float:
        return float(self._areas[region].sum())

    def files(self, found: LabelMap, classes: Sequence[str]) -> dict[str, bytes]:
        assert found.uncertainty is not None
        files = {
            ".label.gii": label_gifti(found.labels, classes),
            ".annot": annot(found.labels, classes),
            ".uncertainty.shape.gii": shape_gifti(found.uncertainty),
            ".overlay.png": surface_overlay(
                self.vertices.numpy(), found.labels, found.uncertainty, classes
            ),
        }
        return files | ({".surf.gii": surface_gifti(self.mesh)} if self.meshed else {})


def on_own_vertices(count: int) -> dict[str, Any]:
    """The fields of a frame whose nodes are its vertices."""
    each = torch.arange(count, dtype=torch.int32)
    return {"vertex_of": each, "nodes_of": each[:, None], "blend": torch.ones(count, 1)}
