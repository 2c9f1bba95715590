"""One private step on dense graphs: gnnmed beside what stock PyG allows, with the same weights.

`speed.py` prints the figures.

A step is each patient's gradient, clipped, summed and noised. The stock side is the fastest of
PyG's dense layers under `vmap(grad)`, those layers in a loop over patients, and its sparse layers
in such a loop, with edge lists and their normalisation made beforehand. All sums are first checked
to agree. "Plain" is gnnmed's model with one ordinary backward pass and no privacy.
"""

import copy
import random
import statistics
import time
import warnings

import torch
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import dense_to_sparse

from gnnmed.chunks import Chunk
from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import strongest
from gnnmed.models.base import architectures
from gnnmed.privacy.clipping import clipped_sum
from gnnmed.privacy.gradients import patient_gradients
from gnnmed.privacy.noise import SecretRandom

CLIP = 1.0
STEPS = 16
STATIC = {19: (128, 10), 116: (32, 116), 200: (32, 200), 400: (16, 400)}
TEMPORAL = {19: (128, 5), 116: (32, 5), 200: (16, 5), 400: (8, 5)}
"""Patients and features, by the number of nodes."""


class Stock(nn.Module):
    """A copy of a gnnmed model, made of stock layers, for one patient."""

    def __init__(self, model, sparse):
        super().__init__()
        self.sparse, self.readout = sparse, copy.deepcopy(model.readout)

    def graph(self, adj):
        """The arguments that follow `x` in a call of a layer."""
        return gcn_norm(*dense_to_sparse(adj), len(adj)) if self.sparse else (adj,)

    def gcn(self, ours):
        sizes = ours.project.in_features, ours.project.out_features
        layer = pyg.GCNConv(*sizes, normalize=False) if self.sparse else pyg.DenseGCNConv(*sizes)
        layer.lin.weight.data, layer.bias.data = ours.project.weight.data, ours.project.bias.data
        return layer


class GCN(Stock):
    def __init__(self, model, sparse):
        super().__init__(model, sparse)
        self.layers = nn.ModuleList(self.gcn(layer) for layer in model.stack.layers)

    def forward(self, x, *graph):
        for layer in self.layers:
            x = layer(x, *graph).relu()
        return self.readout(x.view(1, *x.shape[-2:]))


class GAT(Stock):
    def __init__(self, model, sparse):
        super().__init__(model, sparse)
        self.layers = nn.ModuleList()
        for ours in model.stack.layers:
            sizes = ours.project.in_features, ours.outputs // ours.heads, ours.heads
            layer = (
                pyg.GATConv(*sizes, add_self_loops=False) if sparse else pyg.DenseGATConv(*sizes)
            )
            for theirs, end in zip(
                (layer.att_dst, layer.att_src), ours.ends.values.unbind(1), strict=True
            ):
                theirs.data = end.detach().reshape(theirs.shape).contiguous()
            layer.lin.weight.data, layer.bias.data = (
                ours.project.weight.data,
                ours.bias.values.data[0],
            )
            self.layers.append(layer)

    def graph(self, adj):
        return super().graph(adj)[:1]

    def forward(self, x, *graph):
        for layer in self.layers:
            x = functional.elu(layer(x, *graph))
        return self.readout(x.view(1, *x.shape[-2:]))


class STGCN(Stock):
    def __init__(self, model, sparse):
        super().__init__(model, sparse)
        self.blocks = nn.ModuleList(
            nn.ModuleList([self.time(block.before), self.gcn(block.space), self.time(block.after)])
            for block in model.blocks
        )

    def time(self, ours):
        outputs, kernel = ours.project.out_features, ours.terms
        layer = nn.Conv1d(ours.project.in_features // kernel, outputs, kernel, ours.stride)
        layer.weight.data = ours.project.weight.data.view(outputs, kernel, -1).mT.contiguous()
        layer.bias.data = ours.project.bias.data
        return layer

    def gated(self, layer, x):
        ahead = layer.kernel_size[0] - 1 - (x.shape[2] - 1) % layer.stride[0]
        return functional.glu(layer(functional.pad(x, (ahead, 0))), dim=1)

    def forward(self, x, *graph):
        x = x.mT
        for before, space, after in self.blocks:
            x = space(self.gated(before, x).permute(2, 0, 1), *graph).relu().permute(1, 2, 0)
            x = self.gated(after, x)
            x = functional.layer_norm(x, x.shape)
        return self.readout(x.mean(2)[None])


class GCNLSTM(Stock):
    def __init__(self, model, sparse):
        super().__init__(model, sparse)
        self.space, width = self.gcn(model.first), model.cell.width
        self.lstm, self.cell = nn.LSTM(width, width), nn.LSTMCell(width, width)
        hidden = model.cell.gate.project
        ours = model.drive.weight, hidden.weight, model.drive.bias, hidden.bias
        for layer in (self.lstm, self.cell):
            for theirs, weights in zip(layer.parameters(), ours, strict=True):
                theirs.data = weights.data

    def keep(self, fused):
        """`vmap` cannot run the fused LSTM, and a loop can."""
        delattr(self, "cell" if fused else "lstm")

    def forward(self, x, *graph):
        x = self.space(x.transpose(0, 1), *graph).relu()
        if hasattr(self, "lstm"):
            states = self.lstm(x)[0]
        else:
            state, each = (torch.zeros_like(x[0]),) * 2, []
            for step in x:
                state = self.cell(step, state)
                each.append(state[0])
            states = torch.stack(each)
        return self.readout(torch.cat([states[-1], states.mean(0)], dim=1)[None])


STOCK = {"gcn": GCN, "gat": GAT, "stgcn": STGCN, "gcn_lstm": GCNLSTM}


def loss_of(outputs, y):
    return functional.binary_cross_entropy_with_logits(outputs[:, 0], y, reduction="none")


def stock_step(stock, graphs, mapped):
    if hasattr(stock, "keep"):
        stock.keep(fused=not mapped)
    weights = dict(stock.named_parameters())

    def one(weights, x, adj, y):
        return loss_of(functional_call(stock, weights, (x, adj)), y[None])[0]

    def under_vmap():
        fixed = {name: value.detach() for name, value in weights.items()}
        each = vmap(grad(one), (None, 0, 0, 0))(fixed, graphs.x, graphs.adj, graphs.y)
        rows = [value.flatten(1) for value in each.values()]
        norms = torch.stack([row.norm(dim=1) for row in rows]).norm(dim=0)
        return torch.cat([(CLIP / norms).clamp(max=1) @ row for row in rows])

    patients = [
        (x, stock.graph(adj), y[None])
        for x, adj, y in zip(graphs.x, graphs.adj, graphs.y, strict=True)
    ]

    def in_a_loop():
        total = 0
        for x, graph, y in patients:
            each = torch.autograd.grad(loss_of(stock(x, *graph), y)[0], list(weights.values()))
            row = torch.cat([value.flatten() for value in each])
            total = total + row * (CLIP / row.norm()).clamp(max=1)
        return total

    return under_vmap if mapped else in_a_loop


def timed(step):
    began = time.process_time()
    step()
    return 1000 * (time.process_time() - began)


def milliseconds(steps, seconds):
    """The median time of each. They take turns, and each warms the cache before it is timed.

    The order is shuffled, since a step's time depends on which one ran before it.
    """
    times = {name: [] for name in steps}
    start = time.process_time()
    while len(times["gnnmed"]) < 3 or time.process_time() - start < seconds:
        for name, step in random.sample(list(steps.items()), len(steps)):
            step()
            times[name].append(timed(step))
    return {name: statistics.median(each) for name, each in times.items()}


def compare(kind, nodes, seconds):
    torch.manual_seed(0)
    architecture = architectures.kinds()[kind]()
    temporal = "temporal" in architecture.accepts
    patients, features = (TEMPORAL if temporal else STATIC)[nodes]
    layout = Layout(nodes, features, steps=STEPS if temporal else None)
    adj = torch.rand(patients, nodes, nodes).triu(1)
    graphs = Data(
        x=torch.randn(patients, *layout.shape),
        adj=strongest(adj + adj.mT, min(10, nodes // 4)),
        y=torch.randint(2, (patients,)).float(),
    )
    model = architecture.build(layout, 1)
    for weights in model.parameters():
        weights.data += 0.03 * torch.randn_like(weights)
    chunk = Chunk(range(patients), model.prepare(copy.copy(graphs)), torch.arange(patients))

    def loss():
        return loss_of(model(chunk.graphs), graphs.y)

    def ours():
        return clipped_sum(patient_gradients(model, chunk, loss), clip=CLIP, patients=patients)[0]

    stock = {
        "vmap": stock_step(STOCK[kind](model, sparse=False), graphs, mapped=True),
        "dense loop": stock_step(STOCK[kind](model, sparse=False), graphs, mapped=False),
        "sparse loop": stock_step(STOCK[kind](model, sparse=True), graphs, mapped=False),
    }
    # The two sides order their weights differently. gnnmed clips a thousandth short.
    expected = ours().float().sort().values
    for name, step in stock.items():
        error = (step().sort().values - expected).norm() / expected.norm()
        if error > 2e-3:
            raise SystemExit(f"{kind} on {nodes} nodes: {name} differs from gnnmed by {error:.1%}.")

    first = {name: timed(step) for name, step in stock.items()}
    stock = {name: step for name, step in stock.items() if first[name] < 2 * min(first.values())}
    secret, size = SecretRandom(), len(expected)
    steps = {name: lambda step=step: step() + torch.randn(size) for name, step in stock.items()}
    steps["gnnmed"] = lambda: ours() + secret.normal(size)
    steps["plain"] = lambda: torch.autograd.grad(loss().sum(), list(model.parameters()))
    ms = milliseconds(steps, seconds)
    best = min(stock, key=ms.get)
    return {
        "work": kind,
        "input": " × ".join(map(str, graphs.x.shape)),
        "ours_ms": ms["gnnmed"],
        "stock_ms": ms[best],
        "stock_name": best,
        "plain_ms": ms["plain"],
    }


def rows(seconds=2.0):
    """The times of each model at each size, on one thread."""
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "There is a performance drop")
    for kind in STOCK:
        for count in STATIC:
            yield compare(kind, count, seconds)
