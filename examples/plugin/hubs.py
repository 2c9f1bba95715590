"""A model and a graph builder from outside gnnmed. docs/plugins.md shows how to run them."""

import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphConv, global_max_pool

from gnnmed.graphs.base import Builder, Layout
from gnnmed.graphs.connectivity import correlation
from gnnmed.readers.arrays import read_matrix


class HubNet(torch.nn.Module):
    """An ordinary PyG model, which knows nothing of gnnmed."""

    def __init__(self, in_channels, out_channels, hidden=16):
        super().__init__()
        self.first = GraphConv(in_channels, hidden, aggr="mean")
        self.second = GraphConv(hidden, hidden, aggr="mean")
        self.last = torch.nn.Linear(hidden, out_channels)

    def forward(self, x, edge_index, edge_weight, batch):
        x = self.first(x, edge_index, edge_weight).relu()
        x = self.second(x, edge_index, edge_weight).relu()
        return self.last(global_max_pool(x, batch))


class PositiveTies(Builder):
    """Joins the regions whose correlation is above `least`."""

    regions: int
    least: float = 0.2

    def describe(self):
        return Layout(nodes=self.regions, features=self.regions, symmetric=True)

    def build(self, record):
        series = torch.from_numpy(read_matrix(record.file).values)
        if series.shape[1] != self.regions:
            raise record.error(f"The series has {series.shape[1]} regions, not {self.regions}.")
        ties = correlation(series).fill_diagonal_(0)
        return [Data(x=4 * ties, adj=ties * (ties > self.least))]
