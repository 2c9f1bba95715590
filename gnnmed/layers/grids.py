"""Convolutions on graphs whose nodes are the cells of a grid."""

from collections.abc import Iterator

from torch import Tensor, nn

from gnnmed.layers.pooling import by_case
from gnnmed.pyg import Data


def convolution(axes: int, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    layer = (nn.Conv2d if axes == 2 else nn.Conv3d)(inputs, outputs, 3, stride, padding=1)
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.ReLU())


def as_images(x: Tensor, graphs: Data) -> Iterator[Tensor]:
    """[nodes, width] → [1, width, *shape] for each case."""
    for rows, shape in zip(by_case(x, graphs), graphs.grid.tolist(), strict=True):
        yield rows.view(1, *shape, -1).movedim(-1, 1)


def as_nodes(image: Tensor) -> Tensor:
    """[1, width, *shape] → [nodes, width]"""
    return image.movedim(1, -1).flatten(0, -2)
