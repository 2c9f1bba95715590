"""Each family on a task that is made so that only its own idea can solve it."""

import pytest
import torch
from torch.nn import functional
from torch_geometric.data import Data

from gnnmed.graphs.base import Layout
from gnnmed.models.base import architectures
from gnnmed.tasks.measures import exact_auc

KINDS = architectures.kinds()
TEMPORAL = [name for name, kind in KINDS.items() if kind.accepts == ("temporal",)]
CASES = 400


def fit(kind, layout, x, y, *, steps, adj=None, **options):
    """Train on the first half. Gives the model, and its AUC and prepared graphs on the second."""
    model = KINDS[kind](**options).build(layout, 1)
    adj = torch.zeros(1, layout.nodes, layout.nodes) if adj is None else adj[None]
    train, test = (
        model.prepare(Data(x=x[half], y=y[half], adj=adj, labelled=torch.ones(len(y) // 2)))
        for half in torch.arange(len(y)).chunk(2)
    )

    def run(graphs):
        result = model(graphs)
        outputs, penalty = result if isinstance(result, tuple) else (result, 0)
        return outputs[:, 0], penalty

    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(steps):
        optimiser.zero_grad()
        logits, penalty = run(train)
        losses = functional.binary_cross_entropy_with_logits(
            logits, train.y.float(), reduction="none"
        )
        (losses + penalty).mean().backward()
        optimiser.step()
    return model, exact_auc(test.y, run(test)[0].detach()), test


@pytest.fixture
def y():
    torch.manual_seed(0)
    return torch.randint(2, (CASES,))


def events(y):
    """Two nodes fire one after the other, at any time. The label says which was first."""
    x, cases, when = (
        0.1 * torch.randn(CASES, 3, 8, 1),
        torch.arange(CASES),
        torch.randint(7, y.shape),
    )
    x[cases, y, when] += 2
    x[cases, 1 - y, when + 1] += 2
    return x


@pytest.mark.parametrize("kind", TEMPORAL)
def test_temporal_models_tell_the_order_of_events(kind, y):
    layout, adj, x = Layout(3, 1, steps=8), torch.ones(3, 3).fill_diagonal_(0), events(y)
    adj[0, 2] = adj[2, 0] = 0
    model, auc, test = fit(kind, layout, x, y, adj=adj, steps=40, hidden=8)
    assert auc > 0.95
    backwards = model(model.prepare(Data(x=x[CASES // 2 :].flip(2), adj=adj[None])))
    scores = backwards[0] if isinstance(backwards, tuple) else backwards
    assert exact_auc(test.y, scores[:, 0].detach()) < 0.05


def test_order_is_all_there_is_to_those_events(y):
    _, auc, _ = fit("sage", Layout(3, 1), events(y).mean(2), y, steps=40)
    assert auc < 0.6


PAIRS = [(0, 5), (2, 7)]


def agreements(y):
    """In each pair the signs agree for one class and differ for the other. No node tells alone."""
    x = torch.randn(CASES, 8, 1)
    for one, other in PAIRS:
        x[:, other] = x[:, one] * (2 * y[:, None] - 1)
    return x


def heaviest(adj):
    index = adj.abs().triu(1).flatten().topk(len(PAIRS)).indices
    return sorted(divmod(at, len(adj)) for at in index.tolist())


@pytest.mark.parametrize("kind", ["dgcnn", "rgnn"])
def test_a_learned_adjacency_recovers_planted_edges(kind, y):
    model, auc, _ = fit(kind, Layout(8, 1), agreements(y), y, steps=60, hidden=8)
    assert auc > 0.95
    assert heaviest(model.adjacency(torch.ones(1))[0]) == PAIRS


def test_the_broad_model_needs_no_given_edges_and_a_gcn_does(y):
    assert fit("gcb_net", Layout(8, 1), agreements(y), y, steps=40, hidden=4)[1] > 0.95
    assert fit("gcn", Layout(8, 1), agreements(y), y, steps=40, hidden=8)[1] < 0.6


def test_wavenet_finds_edges_that_it_was_not_given(y):
    x, layout = agreements(y)[:, :, None].expand(-1, -1, 2, -1), Layout(8, 1, steps=2)
    assert fit("graph_wavenet", layout, x, y, steps=60, hidden=8, layers=2)[1] > 0.9


def test_braingnn_tells_regions_apart_where_a_pooled_gcn_cannot(y):
    x = 0.3 * torch.randn(CASES, 8, 2)
    x[torch.arange(CASES), y] += 2
    assert fit("braingnn", Layout(8, 2), x, y, steps=40)[1] > 0.85
    assert fit("gcn", Layout(8, 2), x, y, steps=40, readout="mean")[1] < 0.6


def test_fusion_turns_from_a_view_that_is_spoilt(y):
    """In half of the patients the first view is marked as faulty, and then says nothing true."""
    layout = Layout(8, 2, views={"faulty": Layout(4, 2), "sound": Layout(4, 2)})
    x, spoilt = torch.randn(CASES, 8, 2), torch.arange(CASES) % 2 == 0
    x[:, 0] += 4 * torch.where(spoilt, torch.randint(2, y.shape), y)[:, None] - 2
    x[:, 1, 0] += 6 * spoilt - 3
    x[:, 5] += 2 * y[:, None] - 1
    model, auc, test = fit("fusion", layout, x, y, steps=40, hidden=4)
    trust, spoilt = model.shares(model.embeddings(test))[:, 0], spoilt[CASES // 2 :]
    assert auc > 0.9
    assert trust[spoilt].mean() < trust[~spoilt].mean() - 0.2


def test_mutual_learning_makes_the_scales_agree(y):
    layout = Layout(8, 2, views={"coarse": Layout(2, 2), "fine": Layout(6, 2)})
    x = torch.randn(CASES, 8, 2) + y[:, None, None] - 0.5

    def disagreement(mutual):
        model, _, test = fit("multiscale", layout, x, y, steps=30, hidden=4, mutual=mutual)
        return float(model(test)[1].mean().detach()) / mutual

    assert disagreement(1.0) < disagreement(1e-6) / 2
