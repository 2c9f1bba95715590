"""The exact graph of a site's own patients, for population models with privacy off."""

from collections.abc import Sequence

import torch

from gnnmed.chunks import groups, load_chunk
from gnnmed.layers.population import Bank, Nodes
from gnnmed.network import Network
from gnnmed.patients import Patient, shuffled

MOST_NODES = 2000
"""Beyond this many patients, a fixed sample of them stands for the site."""


def local_banks(network: Network) -> list[Bank]:
    return [part for part in network.modules() if isinstance(part, Bank) and part.local]


@torch.no_grad()
def meet(network: Network, patients: Sequence[Patient]) -> None:
    """Make one site's `patients` the nodes that cases are joined to, if the model asks for any.

    Their features and phenotypes are read, and never their labels.
    """
    banks = local_banks(network)
    for bank in banks:
        bank.patients = None
    if not banks or not patients:
        return
    patients = banks[0].cohorts.get(patients[0].site, patients)
    parts = []
    for group in groups(shuffled(patients)[:MOST_NODES], batched=True):
        chunk = load_chunk(group, dense=True)
        graphs = network.prepare(chunk.graphs)
        parts.append((chunk.mean(graphs.x), chunk.mean(graphs.phenotypes)))
    x, phenotypes = (torch.cat(rows) for rows in zip(*parts, strict=True))
    sound = x.isfinite().all(1)
    for bank in banks:
        bank.patients = Nodes(x[sound], phenotypes[sound], torch.ones(int(sound.sum())))
