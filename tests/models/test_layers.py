"""Layers against PyG's and PyTorch's, or against their papers' formulas worked out plainly."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import dense_to_sparse

from gnnmed.graphs.base import Layout
from gnnmed.layers import coarsening, convolutions, products, readout
from gnnmed.layers.activations import gate
from gnnmed.layers.adjacency import propagate
from gnnmed.layers.attention import GraphAttention
from gnnmed.layers.edges import Edges, compressed
from gnnmed.layers.learned import AdaptiveAdjacency, FeatureAdjacency
from gnnmed.layers.lstm import NodeLSTM
from gnnmed.layers.recurrent import GRU, LSTM
from gnnmed.layers.temporal import AxisAttention, GatedTimeConv, TimeConv
from gnnmed.models.base import architectures
from gnnmed.models.braingnn import RegionConv, top_k_loss

NODES, INPUTS, WIDTH = 7, 3, 4
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.fixture
def graph():
    """Weighted and symmetric, with one node alone."""
    torch.manual_seed(0)
    adj = (torch.rand(NODES, NODES) * (torch.rand(NODES, NODES) < 0.7)).triu(1)
    adj[0] = 0
    adj = adj + adj.T
    edges, weights = dense_to_sparse(adj)
    return Data(x=torch.randn(NODES, INPUTS), adj=adj, edges=edges, weights=weights)


def run(layer, x, adj):
    return layer(x[None], layer.operator(adj[None], 1))[0]


def lend(ours, *theirs):
    """Give PyG's linear maps the blocks of ours, whose bias starts at zero."""
    for block, linear in zip(ours.weight.chunk(len(theirs), dim=1), theirs, strict=True):
        linear.weight.data = block.detach()
        if linear.bias is not None:
            linear.bias.data.zero_()


def model(kind, **options):
    return architectures.kinds()[kind](**options).build(Layout(NODES, INPUTS), 2)


def test_gcn_and_sgc(graph):
    for hops, theirs in [(1, pyg.GCNConv(INPUTS, WIDTH)), (3, pyg.SGConv(INPUTS, WIDTH, K=3))]:
        ours = convolutions.GCNConv(INPUTS, WIDTH, hops)
        lend(ours.project, theirs.lin)
        assert_close(run(ours, graph.x, graph.adj), theirs(graph.x, graph.edges, graph.weights))


@pytest.mark.parametrize("terms", [1, 2, 4])
def test_chebnet(graph, terms):
    ours, theirs = convolutions.ChebConv(INPUTS, WIDTH, terms=terms), pyg.ChebConv(3, 4, terms)
    lend(ours.project, *theirs.lins)
    expected = theirs(graph.x, graph.edges, graph.weights, lambda_max=2.0)
    assert_close(run(ours, graph.x, graph.adj), expected)


def test_sage(graph):
    ours, theirs = convolutions.SAGEConv(INPUTS, WIDTH), pyg.SAGEConv(INPUTS, WIDTH)
    lend(ours.project, theirs.lin_r, theirs.lin_l)
    assert_close(run(ours, graph.x, graph.adj.sign()), theirs(graph.x, graph.edges))


def test_gin(graph):
    ours, theirs = convolutions.GINConv(INPUTS, WIDTH), pyg.GINConv(nn.Identity())
    theirs.nn = nn.Sequential(ours.project, nn.LayerNorm(WIDTH), nn.ReLU(), ours.second)
    assert_close(run(ours, graph.x, graph.adj.sign()), theirs(graph.x, graph.edges))


def test_diffusion_walks_both_ways():
    adj = torch.tensor([[0.0, 1, 3], [0, 0, 2], [0, 0, 0]])
    layer, x = convolutions.DiffusionConv(1, 1, hops=1), torch.tensor([[[4.0], [8], [16]]])
    gathered = layer.gather(x, layer.operator(adj[None], 1))[0]
    assert_close(gathered, torch.tensor([[4, 14, 0], [8, 16, 4], [16, 0, 5.6]]))


@pytest.mark.parametrize("directed", [False, True])
def test_attention_with_its_gradients(graph, directed):
    adj = graph.adj.tril() if directed else graph.adj
    ours, theirs = GraphAttention(INPUTS, WIDTH, 2), pyg.GATConv(INPUTS, WIDTH, 2)
    lend(ours.project, theirs.lin)
    nn.init.normal_(ours.ends.values)
    theirs.att_dst.data, theirs.att_src.data = ours.ends.values.detach()[None].unbind(2)
    x = graph.x.requires_grad_()
    expected, (edges, alpha) = theirs(x, adj.T.nonzero().T, return_attention_weights=True)
    found = run(ours, x, adj)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (found, expected)), **CLOSE)
    assert_close(
        ours.matrix(x[None], ours.operator(adj[None], 1))[0, :, edges[1], edges[0]].T, alpha
    )


def test_weighted_attention_is_in_proportion_to_the_edges(graph):
    layer = GraphAttention(INPUTS, WIDTH, 1)
    edges = layer.operator(graph.adj[None], 1)
    scaled = layer.matrix(graph.x[None], edges)[0, 0] * (graph.adj + torch.eye(NODES))
    layer.weighted = True
    expected = functional.normalize(scaled, p=1) @ layer.project(graph.x)
    assert_close(run(layer, graph.x, graph.adj), expected)


def test_weighted_attention_has_a_gradient_for_every_edge(graph):
    layer, present = GraphAttention(INPUTS, WIDTH, 2, weighted=True).double(), graph.adj != 0
    nn.init.normal_(layer.ends.values)
    x, weights = (each.double().requires_grad_() for each in (graph.x, graph.adj[present]))
    empty = torch.zeros(NODES, NODES).double()
    assert torch.autograd.gradcheck(
        lambda x, weights: run(layer, x, empty.masked_scatter(present, weights)), (x, weights)
    )


@pytest.mark.parametrize("scale", [1e3, 1e6, 1e12])
def test_attention_with_huge_scores_is_still_a_softmax(graph, scale):
    ours, theirs = GraphAttention(INPUTS, WIDTH, 2), pyg.GATConv(INPUTS, WIDTH, 2)
    lend(ours.project, theirs.lin)
    nn.init.normal_(ours.ends.values)
    theirs.att_dst.data, theirs.att_src.data = ours.ends.values.detach()[None].unbind(2)
    x = scale * graph.x
    assert_close(run(ours, x, graph.adj) / scale, theirs(x, graph.edges) / scale, **CLOSE)


@pytest.mark.parametrize("own", [1, 1e6])
def test_attention_is_the_same_whatever_another_case_holds(graph, own):
    layer = GraphAttention(INPUTS, WIDTH, 2)
    nn.init.normal_(layer.ends.values)
    edges = layer.operator(graph.adj[None], 2)
    first, *others = (
        layer(torch.stack([own * graph.x, other * graph.x]), edges)[0]
        for other in (1, 1e6, math.nan)
    )
    assert all(torch.equal(first, each) for each in others)


def test_a_large_sparse_operator_becomes_a_list_that_does_the_same():
    adj = torch.rand(3, 80, 80) * (torch.rand(3, 80, 80) < 0.05)
    edges, x = compressed(adj, 3), torch.randn(3, 80, 2, 4, requires_grad=True)
    assert isinstance(edges, Edges)
    found, expected = propagate(edges, x), propagate(adj, x)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (found, expected)), **CLOSE)
    chosen = torch.tensor([True, False, True])
    assert_close(propagate(edges[chosen], x[chosen]), expected[chosen])


def test_soft_attention_readout(graph):
    ours, theirs = readout.AttentionReadout(NODES, INPUTS, 1), pyg.AttentionalAggregation(None)
    theirs.gate_nn = ours.gate
    assert_close(ours.pool(graph.x[None]), theirs(graph.x))


def test_the_master_node_hears_a_node_that_has_no_edge(graph):
    x, net = graph.x[None].requires_grad_(), model("gcn", readout="master", layers=1)
    states = net.states(net.prepare(Data(x=x, adj=graph.adj[None])))
    assert states.shape[1] == NODES + 1
    assert torch.autograd.grad(net.readout.pool(states).sum(), x)[0][0, 0].abs().sum() > 0


def test_top_k_pooling(graph):
    ours, theirs = coarsening.Projection(INPUTS), pyg.TopKPooling(INPUTS, 0.5)
    theirs.select.weight.data = ours.direction.values.detach().T
    x, adj, index = coarsening.keep_top(
        graph.x[None], graph.adj[None], ours(graph.x[None]).tanh(), 0.5
    )
    expected, edges, weights, _, kept, _ = theirs(graph.x, graph.edges, graph.weights)
    assert_close((x[0], index[0]), (expected, kept))
    assert_close(adj[0], torch.zeros(4, 4).index_put(tuple(edges), weights))


def test_graph_unet(graph):
    ours, theirs = model("graph_unet", hidden=WIDTH), pyg.GraphUNet(INPUTS, WIDTH, WIDTH, depth=2)
    layers = [ours.first, *ours.down, *ours.up]
    for layer, other in zip(layers, [*theirs.down_convs, *theirs.up_convs], strict=True):
        lend(layer.project, other.lin)
    for score, pool in zip(ours.scores, theirs.pools, strict=True):
        pool.select.weight.data = score.direction.values.detach().T
    ours.readout = nn.Identity()
    found = ours(ours.prepare(Data(x=graph.x[None], adj=graph.adj.sign()[None])))
    assert_close(found[0], theirs(graph.x, graph.edges), **CLOSE)


def test_sagpool(graph):
    ours = model("sagpool", hidden=WIDTH, layers=1)
    theirs = pyg.SAGPooling(WIDTH, 0.5, GNN=pyg.GCNConv)
    lend(ours.scores[0].project, theirs.gnn.lin)
    theirs.select.weight.data.fill_(1)
    ours.head = nn.Identity()
    prepared = ours.prepare(Data(x=graph.x[None], adj=graph.adj.sign()[None]))
    kept, *_ = theirs(ours.opening(prepared)[0].relu(), graph.edges)
    assert_close(ours(prepared), coarsening.mean_and_max(kept[None]), **CLOSE)


def test_diffpool(graph):
    arguments = graph.x[None], graph.adj[None], torch.randn(1, NODES, 2)
    for found, expected in zip(
        coarsening.soft_pool(*arguments), pyg.dense_diff_pool(*arguments), strict=True
    ):
        assert_close(found.squeeze(), expected.squeeze())


def test_mempool(graph):
    ours, theirs = coarsening.MemoryPool(INPUTS, 3, 2), pyg.MemPooling(INPUTS, INPUTS, 2, 3)
    theirs.k.data, theirs.lin.weight.data = ours.keys.values.data, ours.project.weight.data
    theirs.conv.weight.data = ours.merge.weight.data[..., None, None]
    (x, divergence), (expected, shares) = ours(graph.x[None]), theirs(graph.x[None])
    assert_close((x, divergence[0]), (expected, theirs.kl_loss(shares)), **CLOSE)


def test_region_aware_convolution(graph):
    layer, regions = RegionConv(INPUTS, WIDTH, 20, 2), torch.randperm(20)[:NODES]
    shared, *bases = layer.project.weight.chunk(3)
    own = []
    for x, shares in zip(graph.x, layer.shares.values[regions].relu(), strict=True):
        own.append((shared + shares[0] * bases[0] + shares[1] * bases[1]) @ x)
    expected = (torch.eye(NODES) + functional.normalize(graph.adj, p=1)) @ torch.stack(own)
    operator = layer.operator(graph.adj[None], 1), regions[None]
    assert_close(layer(graph.x[None], operator)[0], expected)


def test_top_k_loss():
    loss = top_k_loss(torch.tensor([[0.9, 0.2, 0.6]]).logit(), torch.tensor([[0, 2]]))
    assert float(loss) == pytest.approx(-math.log(0.9 * 0.8 * 0.6) / 3)


@pytest.mark.parametrize(
    ("stride", "dilation", "steps"), [(1, 1, 6), (2, 1, 7), (2, 3, 8), (3, 4, 2)]
)
def test_convolution_in_time_with_its_gradient(stride, dilation, steps):
    layer = TimeConv(INPUTS, WIDTH, 3, stride=stride, dilation=dilation)
    x = torch.randn(1, NODES, steps, INPUTS, requires_grad=True)
    kernel = layer.project.weight.view(WIDTH, 3, INPUTS).mT
    every = functional.conv1d(functional.pad(x[0].mT, (2 * dilation, 0)), kernel, dilation=dilation)
    found, expected = layer(x)[0], every.mT.flip(1)[:, ::stride].flip(1)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (found, expected)), **CLOSE)


def test_gate_with_its_gradient():
    x = torch.randn(2, 3, 8, requires_grad=True)
    found, expected = gate(x), functional.glu(x)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (found, expected)))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here.")
@pytest.mark.parametrize("shape", [(8, 5, 3), (137, 5, 3), (1001, 3), (1, 4, 6, 3)])
@pytest.mark.parametrize("bias", [True, False])
def test_large_products_are_those_of_a_linear_layer(shape, bias, monkeypatch):
    monkeypatch.setattr(products, "_WIDE", True)
    monkeypatch.setattr(products, "_LEAST_WORK", 0)
    layer, x = products.Linear(3, 4, bias), torch.randn(shape, requires_grad=True)
    found, expected = layer(x), functional.linear(x, layer.weight, layer.bias)
    assert_close(found, expected)
    slope, inputs = torch.randn_like(found), [x, *layer.parameters()]
    assert_close(*(torch.autograd.grad(y, inputs, slope) for y in (found, expected)), **CLOSE)
    with torch.no_grad():
        assert_close(layer(x), expected)


@pytest.mark.parametrize("shape", [(2, 5, 3), (2, 5, 20), (2, 400, 400)])
def test_each_cases_slope_of_a_linear_map(shape):
    x, slope = torch.randn(shape), torch.randn(*shape[:2], 32)
    with torch.no_grad():
        found = products.case_slopes(slope, x)
    assert_close(found, torch.einsum("cro,cri->coi", slope, x), rtol=1e-4, atol=1e-3)


def test_gated_convolution():
    layer = GatedTimeConv(1, 1, 2)
    layer.project.weight.data = torch.tensor([[1.0, 0], [0, 1]])
    found = layer(torch.tensor([2.0, 0, 1]).view(1, 1, 3, 1)).flatten()
    assert_close(found, torch.tensor([0.0, 1, 0]))


def test_lstm_is_pytorchs_when_the_graph_is_ignored():
    ours, theirs = LSTM(convolutions.Convolution, WIDTH), nn.LSTM(INPUTS, WIDTH, batch_first=True)
    ours.gate.project.weight.data = theirs.weight_hh_l0.data
    x = torch.randn(NODES, 5, INPUTS, requires_grad=True)
    drives = functional.linear(x, theirs.weight_ih_l0, theirs.bias_ih_l0 + theirs.bias_hh_l0)
    found, states = ours(drives[None].unbind(2), None)[0], theirs(x)[0]
    expected = torch.cat([states[:, -1], states.mean(1)], dim=1)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (found, expected)), **CLOSE)


def test_the_fused_lstm_is_pytorchs():
    theirs, drive, feedback = nn.LSTM(INPUTS, 2), nn.Linear(INPUTS, 8), nn.Linear(2, 8)
    drive.weight, feedback.weight, drive.bias, feedback.bias = theirs.parameters()
    x = torch.randn(2, 5, NODES, INPUTS, requires_grad=True)
    states = torch.stack([theirs(case)[0] for case in x])
    found, expected = NodeLSTM()(x, drive, feedback), torch.cat([states[:, -1], states.mean(1)], -1)
    assert_close(found, expected)
    inputs = [x, *theirs.parameters()]
    assert_close(
        *(torch.autograd.grad(y.square().sum(), inputs) for y in (found, expected)), **CLOSE
    )


def test_an_lstm_uses_no_tensor_of_another_device():
    """CUDA refuses even a single number from the CPU in some operations."""
    devices = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            devices.update(each.device.type for each in arguments if torch.is_tensor(each))
            return function(*arguments, **keywords or {})

    with torch.device("meta"):
        x, layers = torch.empty(2, 2, NODES, INPUTS), (nn.Linear(INPUTS, 8), nn.Linear(2, 8))
    with Watch():
        NodeLSTM()(x, *layers).sum().backward()
    assert devices == {"meta"}


def test_graph_gru(graph):
    cell, drives = GRU(convolutions.GCNConv, 2), torch.randn(NODES, 2, 6)
    mix = cell.gate.operator(graph.adj, 1)
    state = torch.zeros(NODES, 2)
    for drive in drives.unbind(1):
        reset, update = (drive[:, :4] + cell.gate.project(mix @ state)).sigmoid().chunk(2, 1)
        candidate = (drive[:, 4:] + cell.candidate.project(mix @ (reset * state))).tanh()
        state = update * state + (1 - update) * candidate
    assert_close(cell(drives[None].unbind(2), mix[None])[0, :, :2], state)


def test_attention_in_space_or_time():
    layer, x = AxisAttention(5, 4, INPUTS), torch.randn(5, 4, INPUTS)
    w1, w2, w3 = layer.across.weight[0], layer.back.weight, layer.channels.weight[0]
    product = torch.einsum("itc,t,sc,jsd,d->ij", x, w1, w2, x, w3) / 2
    assert_close(layer(x[None])[0], (product.sigmoid() @ layer.mix.weight.T).softmax(1))


def test_graphs_made_from_embeddings_and_from_features():
    adaptive = AdaptiveAdjacency(2, 1)
    adaptive.ends.values.data = torch.tensor([[[1.0], [-1]], [[math.log(3)], [0]]])
    assert_close(adaptive(torch.ones(1))[0], torch.tensor([[0.75, 0.25], [0.5, 0.5]]))
    learned = FeatureAdjacency(1)
    learned.weigh.weight.data.fill_(math.log(3))
    adj, penalty = learned(torch.tensor([[[0.0], [1]]]))
    assert_close(adj[0], torch.tensor([[0.25, 0.75], [0.75, 0.25]]))
    assert float(penalty.detach()) == pytest.approx(0.75 + 0.25**2 + 0.75**2)


def test_metric_losses():
    own, other = torch.tensor([0.25, 1.0]), torch.tensor([4.0, 0.25])
    kinds = architectures.kinds()
    assert_close(kinds["siamese"](margin=1).penalty(own, other), torch.tensor([0.125, 0.625]))
    assert_close(kinds["triplet"](margin=1).penalty(own, other), torch.tensor([0, 1.75]))
