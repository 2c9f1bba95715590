"""Conformal scores, and the exact thresholds that a site can work out for itself."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from gnnmed.adaptation.local import each_site
from gnnmed.chunks import Chunk
from gnnmed.network import Network
from gnnmed.patients import Patient


def scores(network: Network, chunk: Chunk) -> tuple[Tensor, Tensor]:
    """Nonconformity, [cases, scores], and its weight for each threshold, [cases, strata, scores].

    The weights of a patient who has any label add up to one.
    """
    graphs, strata = chunk.graphs, network.threshold.numel()
    outputs, _ = network.eval()(graphs)
    misfit = network.task.nonconformity(outputs, graphs).reshape(chunk.cases, -1).float()
    held = (misfit.isfinite() & graphs.labelled[:, None]).float()
    weights = held / chunk.sum(held.sum(1)).clamp(min=1)[chunk.owner, None]
    stratum = graphs.y if strata > 1 else torch.zeros(chunk.cases, dtype=torch.long)
    return misfit.nan_to_num(0), functional.one_hot(stratum, strata)[..., None] * weights[:, None]


@torch.no_grad()
def exact_threshold(network: Network, patients: Sequence[Patient], coverage: float) -> Tensor:
    """Split conformal prediction on patients that the model was not trained on.

    It is not private, and stays at the site. Too few patients give sets that hold everything.
    """
    strata = network.threshold.numel()
    misfits, weights = [torch.ones(1)], [torch.ones(strata, 1)]  # The patient who is yet to come.
    for chunk in (c for own in each_site(network, patients) for c in network.chunks(own)):
        misfit, weight = scores(network, replace(chunk, graphs=network.prepare(chunk.graphs)))
        misfits.append(misfit.flatten())
        weights.append(weight.transpose(0, 1).flatten(1))
    rising, order = torch.cat(misfits).sort()
    below = torch.cat(weights, dim=1)[:, order].double().cumsum(1)
    short = (below < coverage * below[:, -1:] - 1e-6).sum(1)
    return rising[short].view_as(network.threshold)
