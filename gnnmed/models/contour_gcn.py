"""Contour GCN, after Curve-GCN (Ling et al. 2019): a ring of points that moves onto an outline.

A small encoder gives a feature map, and a heat map whose centre and spread place a first ellipse.
At each stage every point reads the map where it stands, hears from its neighbours, and moves.
"""

from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.layers.grids import as_images, convolution
from gnnmed.models.base import Model, architectures
from gnnmed.models.sparse import SparseArchitecture, sparse_recipe
from gnnmed.pyg import Data
from gnnmed.sections.training import Recipe
from gnnmed.tasks.base import Task
from gnnmed.tasks.contour import Contour


@architectures.register
class ContourGCN(SparseArchitecture):
    """Contour GCN (Ling et al. 2019): draws one closed outline on a picture."""

    kind: str = "contour_gcn"
    hidden: int = Field(16, ge=1, le=512)
    stages: int = Field(2, ge=1, le=8)

    def check_target(self, layout: Layout, target: Task) -> None:
        if not isinstance(target, Contour) or layout.grid != 2:
            raise ValueError(
                f'model.kind = "{self.kind}" needs target.kind = "contour", and pictures with '
                'graph.nodes = "grid".'
            )

    def build(self, layout: Layout, outputs: int) -> Model:
        return ContourModel(self, layout, outputs // 2)

    def recipe(self, layout: Layout, signal: float) -> Recipe:
        return replace(sparse_recipe(replace(layout, per_node=True), signal), learning_rate=0.005)


class _Stage(nn.Module):
    def __init__(self, width: int, edges: bool) -> None:
        super().__init__()
        self.shifts = (-1, 0, 1) if edges else (0, 0, 0)
        self.layers = nn.ModuleList(nn.Linear(3 * size, width) for size in (3 * width + 4, width))
        self.move = nn.Linear(width, 2)

    def forward(self, features: Tensor, points: Tensor) -> Tensor:
        """[1, width, rows, columns], [points, 2] from −1 to 1 → the moved points."""
        spoke = points - points.mean(0)
        places = torch.stack([points - spoke / 4, points, points + spoke / 4], dim=1).flip(-1)
        seen = functional.grid_sample(features, places[None], align_corners=False)[0]
        x = torch.cat([seen.transpose(0, 1).flatten(1), points, spoke], dim=1)
        for layer in self.layers:
            x = layer(torch.cat([x.roll(shift, 0) for shift in self.shifts], dim=1)).relu()
        out, along = self.move(x).T[..., None] / 10
        return points + out * spoke + along * spoke.flip(1) * spoke.new_tensor([1, -1])


class ContourModel(Model):
    batched = False
    stateless = True
    circle: Tensor

    def __init__(self, options: ContourGCN, layout: Layout, points: int) -> None:
        super().__init__()
        width = options.hidden
        self.embed = nn.Linear(layout.features, width)
        self.encode = convolution(2, width, width)
        self.heat = nn.Linear(width, 1, bias=False)
        self.stages = nn.ModuleList(_Stage(width, options.edges) for _ in range(options.stages))
        turn = torch.arange(points) * 2 * torch.pi / points
        self.register_buffer("circle", torch.stack([-turn.cos(), turn.sin()], 1), persistent=False)

    def prepare(self, graphs: Data) -> Data:
        del graphs.edge_index
        return graphs

    def forward(self, graphs: Data) -> Tensor:
        images = as_images(self.embed(graphs.x).relu(), graphs)
        return torch.stack([self._outline(self.encode(image)).flatten() for image in images])

    def _outline(self, features: Tensor) -> Tensor:
        axes = [(2 * torch.arange(n).to(features) + 1) / n - 1 for n in features.shape[2:]]
        places = torch.cartesian_prod(*axes)
        heat = self.heat(features[0].flatten(1).T)[:, 0].softmax(0)
        centre = heat @ places
        points = centre + 2 * (heat @ (places - centre).square() + 1e-4).sqrt() * self.circle
        for stage in self.stages:
            points = stage(features, points)
        return points
