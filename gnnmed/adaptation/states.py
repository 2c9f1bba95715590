"""A model's inner states, whatever the model: what its last linear layers are given."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from gnnmed.graphs.base import Layout
from gnnmed.layers.lstm import NodeLSTM
from gnnmed.pyg import Data, Linear, scatter
from gnnmed.sketches import sketch


@contextmanager
def linear_inputs(model: nn.Module) -> Iterator[list[Tensor]]:
    """Gives the inputs of the model's linear layers, in the order of their calls."""
    seen: list[Tensor] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[:1]))
        for layer in model.modules()
        if isinstance(layer, nn.Linear | Linear | NodeLSTM)
    ]
    try:
        yield seen
    finally:
        for hook in hooks:
            hook.remove()


def squashed(values: Tensor, width: int) -> Tensor:
    """[…, any] → […, width], of norm below one."""
    values = sketch(values, width)
    return values / (1 + values.square().sum(-1, keepdim=True)).sqrt()


def graph_means(layout: Layout, graphs: Data, values: Tensor) -> Tensor:
    """[cases, …, width] or [nodes, width] → [cases, width], the mean over what lies between."""
    cases = len(graphs.labelled)
    if not layout.dense and len(values) == len(graphs.batch):
        return scatter(values.flatten(1), graphs.batch, dim_size=cases, reduce="mean")
    if len(values) % cases:  # Nodes that the model has pooled, of one patient.
        return values.flatten(0, -2).mean(0).expand(cases, -1)
    return values.reshape(cases, -1, values.shape[-1]).mean(1)


def node_states(layout: Layout, graphs: Data, seen: list[Tensor]) -> Tensor | None:
    """The last trained states that have an axis of nodes, if the model has any."""
    for states in reversed(seen):
        if layout.dense:
            has_nodes = states.ndim > 2 and len(states) == len(graphs.labelled)
        else:
            has_nodes = states.ndim == 2 and len(states) == len(graphs.batch)
        if has_nodes and states.requires_grad:
            return states
    return None
