"""How far a case's features lie from those of the training patients."""

import torch
from torch import Tensor

from gnnmed.network import Network
from gnnmed.pyg import Data, scatter


def distance(network: Network, graphs: Data) -> Tensor:
    """[cases]: the root mean square of the standardised features of graphs as built."""
    squared = network.standardise(graphs.x).square().flatten(1).mean(1)
    if not network.layout.dense:
        squared = scatter(squared, graphs.batch, dim_size=graphs.num_graphs, reduce="mean")
    return squared.sqrt()


def unfamiliar(network: Network, distances: Tensor) -> list[bool | None]:
    """Whether each case is outside the fences. None if the study could not set any."""
    nearest, farthest = network.fences
    if nearest == farthest:
        return [None] * len(distances)
    return torch.logical_not((nearest <= distances) & (distances <= farthest)).tolist()
