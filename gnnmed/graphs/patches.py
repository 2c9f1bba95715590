"""A picture, or a patient's several views, as a graph of patches of one size."""

from functools import cached_property
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from gnnmed.anatomy import scattering
from gnnmed.anatomy.resnet import ResNet
from gnnmed.anatomy.scans import normalise
from gnnmed.graphs.base import Layout, builders, fingerprints
from gnnmed.graphs.scanned import Anatomical, Colour, file_name, read_image
from gnnmed.options import Options
from gnnmed.public_file import PublicFile
from gnnmed.pyg import Data
from gnnmed.records.record import Record


@builders.register
class Patches(Anatomical):
    """A node holds what a frozen encoder makes of a patch, or else the patch's pixels."""

    Reading: ClassVar[type[Options]] = Options
    default_model: ClassVar[str | None] = "patch_gnn"

    kind: str = "patches"
    scaling: Literal["centre", "standardise", "none"] = "standardise"
    pictures: list[str] = Field(["image"], min_length=1, max_length=16)
    """The names of a record's files, one for each view."""
    size: int = Field(64, ge=4, le=1024)
    """Each picture is resized to a square of this side."""
    grid: int = Field(4, ge=1, le=16)
    """Patches along each side. With 1, a node is a whole view."""
    colour: Colour = "grey"
    encoder: Literal["scattering", "resnet", "pixels"] = "scattering"
    weights: PublicFile | None = None
    """The ResNet's."""
    stages: int = Field(3, ge=1, le=4)
    """How many of its stages to run."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if (self.encoder == "resnet") != bool(self.weights):
            raise ValueError('encoder = "resnet" and weights = "FILE" go together.')
        if self.encoder == "pixels" and (self.size % self.grid or self.size > 64 * self.grid):
            raise ValueError("size must be a multiple of grid, and a patch 64 pixels at most.")
        return self

    @cached_property
    def _resnet(self) -> ResNet | None:
        return ResNet(self.weights.path, self.stages) if self.weights else None

    def describe(self) -> Layout:
        side = self.size // self.grid
        channels = 3 if self.colour == "rgb" else 1
        width = self._resnet.width if self._resnet else channels * scattering.WIDTH
        patch = (channels, side, side) if self.encoder == "pixels" else (width, 1, 1)
        names = tuple(
            f"{view} {row + 1},{column + 1}"
            for view in self.pictures
            for row in range(self.grid)
            for column in range(self.grid)
        )
        features = patch[0] * patch[1] * patch[2]
        return Layout(len(names), features, adj=self._edges(), names=names, patch=patch)

    def _edges(self) -> Tensor:
        """Patches that touch. Views are not aligned, so each patch hears all of another view."""
        counts = len(self.pictures), self.grid, self.grid
        places = torch.cartesian_prod(*map(torch.arange, counts))
        apart = (places[:, None] - places).abs()
        return torch.where(apart[..., 0] > 0, 1 / self.grid**2, apart[..., 1:].amax(-1) == 1)

    def build(self, record: Record) -> list[Data]:
        sole = len(self.pictures) == 1
        views = [self._patches(record, file_name(record, n, sole=sole)) for n in self.pictures]
        graph = Data(x=torch.cat(views))
        graph.scans = [scan for view in views for scan in fingerprints([Data(x=view)])]
        return [graph]

    def _patches(self, record: Record, name: str) -> Tensor:
        """[patches, features]"""
        image = torch.from_numpy(normalise(read_image(record, name, 2, self.colour).values))
        shape = self.size, self.size
        image = functional.interpolate(image[None], shape, mode="bilinear", antialias=True)
        if self.encoder == "pixels":
            side = self.size // self.grid
            return functional.unfold(image, side, stride=side)[0].T
        if not self._resnet:
            return scattering.scatter(image[0], self.grid).flatten(1).T
        image = (image[0] - image.min()) / (image.max() - image.min()).clamp(min=1e-6)
        maps = functional.adaptive_avg_pool2d(self._resnet(image.expand(3, -1, -1)), self.grid)
        return functional.layer_norm(maps.flatten(1).T, [len(maps)])
