"""The methods by name, for a batch of cases."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gnnmed.explanations.attention import attention
from gnnmed.explanations.gnnexplainer import gnnexplainer
from gnnmed.explanations.grad_cam import grad_cam
from gnnmed.explanations.integrated_gradients import integrated_gradients
from gnnmed.explanations.probe import Attribution, Probe
from gnnmed.network import Network
from gnnmed.pyg import Batch, Data
from gnnmed.sections.assessment import Method


class Explainer(NamedTuple):
    title: str
    run: Callable[[Probe, int], Attribution]
    """Its second argument is the effort to spend, from one."""
    signed: bool = True
    """Whether a value says which way a region moves the prediction, or only that it matters."""
    batched: bool = True


METHODS: dict[Method, Explainer] = {
    "integrated_gradients": Explainer("integrated gradients", integrated_gradients),
    "grad_cam": Explainer("Grad-CAM", grad_cam),
    "attention": Explainer("attention", attention, signed=False),
    "gnnexplainer": Explainer("GNNExplainer", gnnexplainer, signed=False, batched=False),
}


def each_case(graphs: Data) -> Iterator[Data]:
    """A batch of one, for each case of graphs as built."""
    if isinstance(graphs, Batch):
        return (Batch.from_data_list([case]) for case in graphs.to_data_list())
    return (Data(**{k: v[at : at + 1] for k, v in graphs}) for at in range(len(graphs.x)))


def signed_attribution(
    network: Network, graphs: Data, direction: Tensor, method: Method
) -> Attribution:
    """How far each region and edge of dense graphs moves the outputs in `direction`.

    A method with no sign shares out the whole movement, by how far each stands above the mean.
    """
    explainer = METHODS[method]
    if not explainer.batched and len(direction) > 1:
        cases = zip(each_case(graphs), direction.split(1), strict=True)
        regions, edges, _ = zip(
            *(signed_attribution(network, *c, method) for c in cases), strict=True
        )
        return Attribution(torch.cat(regions), None if None in edges else torch.cat(edges))
    probe = Probe(network, graphs, direction)
    found = explainer.run(probe, 1)
    if explainer.signed:
        return found
    moved = probe(probe.x) - probe(torch.zeros_like(probe.x))
    shares = found.regions - found.regions.mean(1, keepdim=True)
    if found.edges is None:
        return Attribution(shares * moved[:, None])
    links = found.edges - found.edges.mean((1, 2), keepdim=True)
    return Attribution(shares * moved[:, None], links * moved[:, None, None])
