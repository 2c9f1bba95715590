"""GNNExplainer (Ying et al. 2019), through PyG: the few nodes and edges that keep a prediction."""

import torch
from torch import Tensor

from gnnmed.explanations.probe import Attribution, Probe, gradient_of, matrix_blocks
from gnnmed.pyg import Explainer, GNNExplainer, MessagePassing

_SPARSITY = {"edge_reduction": "mean", "edge_size": 3.0, "node_feat_size": 0.2}
_ENTROPY = {"edge_ent": 0.01, "node_feat_ent": 0.01}


class _Masked(MessagePassing):
    """One case as PyG's explainer expects it, with a one on each node for the mask to scale.

    PyG masks the messages of its own layers. This one sends a one along each edge, and so learns
    the mask, which it then lays over the case's matrix or its adjacency.
    """

    def __init__(self, probe: Probe, pairs: Tensor) -> None:
        super().__init__()
        self._probe, self._pairs = probe, pairs
        whole = float(probe(probe.x).sum())
        self._unit = max(abs(whole - float(probe(torch.zeros_like(probe.x)).sum())), 1e-6)

    def message(self, x_j: Tensor) -> Tensor:
        return torch.ones_like(x_j)

    def aggregate(self, inputs: Tensor) -> Tensor:
        return inputs[:, 0]

    def matrix_of(self, values: Tensor, rest: float) -> Tensor:
        nodes = self._probe.x.shape[1]
        both = torch.cat([self._pairs, self._pairs.flip(0)], dim=1)
        return torch.full((nodes, nodes), rest).index_put(tuple(both), values.repeat(2))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        probe, kept, adj = self._probe, x[:, 0], None
        if not probe.layout.dense:
            return probe(probe.x * x).sum()[None] / self._unit
        edges = self.matrix_of(self.propagate(edge_index, x=x), 1.0)
        gate = kept[:, None].repeat(1, probe.layout.features)
        for nodes in (blocks := matrix_blocks(probe.layout)):
            ends = (kept[nodes, None] + kept[nodes]) / 2
            gate[nodes, : nodes.stop - nodes.start] = ends * edges[nodes, nodes]
        if not blocks and "adj" in probe.inputs:
            adj = probe.inputs.adj * edges
        return probe(probe.x * (gate[:, None] if probe.layout.steps else gate), adj) / self._unit


def _pairs(probe: Probe) -> Tensor:
    """[2, edges], each edge once: those that the prediction depends on."""
    if not probe.layout.dense:
        return torch.zeros(2, 0, dtype=torch.long)
    linked = torch.zeros(probe.x.shape[1], probe.x.shape[1], dtype=torch.bool)
    for nodes in (blocks := matrix_blocks(probe.layout)):
        linked[nodes, nodes] = True
    if not blocks and "adj" in probe.inputs:
        adj = probe.inputs.adj
        linked = (adj * gradient_of(lambda each: probe(probe.x, each), adj))[0] != 0
    return (linked | linked.T).triu(1).nonzero().T


def gnnexplainer(probe: Probe, effort: int) -> Attribution:
    """For one case. Its values run from 0 to 1, and have no sign."""
    pairs = _pairs(probe)
    masked = _Masked(probe, pairs)
    explainer = Explainer(
        masked,
        GNNExplainer(epochs=25 * effort, lr=0.2 / effort, **_SPARSITY, **_ENTROPY),
        explanation_type="model",
        model_config={"mode": "regression", "task_level": "graph", "return_type": "raw"},
        node_mask_type="object",
        edge_mask_type="object" if pairs.numel() else None,
    )
    with torch.enable_grad(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        found = explainer(torch.ones(probe.nodes, 1), pairs)
    probe.network.zero_grad()
    regions = found.node_mask[:, 0]
    edges = masked.matrix_of(found.edge_mask, 0.0)[None] if pairs.numel() else None
    return Attribution(regions[None] if probe.layout.dense else regions, edges)
