"""Grad-CAM for graphs (Pope et al. 2019), on the node states that the read-out takes.

Gradients are not averaged over the nodes first (Draelos and Carin 2020). With mean pooling that
changes nothing, and a read-out that weighs each region apart needs it.
"""

import torch

from gnnmed.explanations.probe import Attribution, Probe, from_cells, slopes, watching


def grad_cam(probe: Probe, effort: int) -> Attribution:
    """A model with no such states, as a linear one, is explained on its input."""
    readouts = [m for name, m in probe.network.named_modules() if name.endswith(".readout")]
    with watching(readouts) as calls:
        with torch.enable_grad():
            x = probe.x.detach().requires_grad_()
            values = probe(x)
            states = [arguments[0] for _, arguments in calls]
            if not (states and all(_of_nodes(probe, each) for each in states)):
                return from_cells(probe.x * slopes(values, [x])[0], probe.layout)
            gradients = slopes(values, states)
        calls.clear()
        probe(torch.zeros_like(x))
    maps = [
        (gradient * (state - typical[0])).sum(-1)[..., : probe.nodes]
        for gradient, state, (_, typical) in zip(gradients, states, calls, strict=True)
    ]
    return Attribution(torch.stack(maps).sum(0).detach())


def _of_nodes(probe: Probe, states: object) -> bool:
    """Whether there is a state for each node, and perhaps one for a master node after them."""
    if not (isinstance(states, torch.Tensor) and states.ndim == 2 + probe.layout.dense):
        return False
    return states.shape[-2] - probe.nodes in (0, 1)
