"""Several opinions on each case, from an ensemble's members and from Monte Carlo dropout.

The entropy of their mean is the whole uncertainty. The mean of their entropies is the aleatoric
part, which more patients would not remove, and the rest is epistemic (Depeweg et al. 2018).
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from gnnmed.network import Network
from gnnmed.pyg import Data, scatter


def opinions(network: Network, graphs: Data, outputs: Tensor) -> list[Tensor]:
    """Outputs for prepared graphs. A single model without dropout has only its own `outputs`."""
    layers = [m for m in network.modules() if isinstance(m, nn.Dropout) and m.p > 0]
    members, drawn = len(network.model.members), []
    if members == 1 and not layers:
        return [outputs]
    for draw in range(max(members, network.study.uncertainty.passes if layers else 1)):
        with _dropping(layers, seed=draw, shared=network.batched):
            drawn.append(network(graphs, draw % members)[0])
    return drawn


@contextmanager
def _dropping(layers: list[nn.Dropout], *, seed: int, shared: bool) -> Iterator[None]:
    """Masks are seeded, and `shared` by a batch, so a case's result is the same in any company."""
    random = torch.Generator().manual_seed(seed)

    def drop(layer: nn.Dropout, _: object, values: Tensor) -> Tensor:
        shape = values.shape[1:] if shared else values.shape
        return values * (torch.rand(shape, generator=random) >= layer.p) / (1 - layer.p)

    hooks = [layer.register_forward_hook(drop) for layer in layers]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def uncertainty(network: Network, graphs: Data, outputs: Tensor) -> dict[str, Tensor]:
    """[cases] by name. Entropies run from 0 to 1; one opinion cannot be split into parts."""
    task = network.task
    drawn = opinions(network, graphs, outputs)
    chances = [each for each in map(task.chances, drawn) if each is not None]
    found = {}
    if chances:
        found["uncertainty"] = _entropy(torch.stack(chances).mean(0))
    if len(chances) > 1:
        found["aleatoric"] = torch.stack([_entropy(each) for each in chances]).mean(0)
        found["epistemic"] = (found["uncertainty"] - found["aleatoric"]).clamp(min=0)
    elif len(drawn) > 1:
        found["epistemic"] = torch.stack(drawn).std(0)
    return {name: mean_over_outputs(network, graphs, values) for name, values in found.items()}


def _entropy(chances: Tensor) -> Tensor:
    return torch.special.entr(chances).sum(-1) / math.log(chances.shape[-1])


def mean_over_outputs(network: Network, graphs: Data, values: Tensor) -> Tensor:
    """From values whose first axis is that of the outputs, to [cases]."""
    rows = values.reshape(len(values), -1).mean(1)
    if network.layout.per_node:
        return scatter(rows, graphs.batch, dim_size=graphs.num_graphs, reduce="mean")
    return rows
