"""A site's own version of a finished model, trained on its labelled records without noise.

It costs no budget, has no privacy guarantee, and must stay at the site. How far to move from the
consortium's weights is chosen by cross-validation over the site's patients, and not moving at all
is always a candidate.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from gnnmed.adaptation.local import LEAST_PATIENTS, each_site
from gnnmed.chunks import Chunk
from gnnmed.errors import InputError
from gnnmed.network import Network
from gnnmed.patients import Patient, shuffled

_FOLDS = 3
_STEPS = (0, 2, 4, 8, 16, 32)
_WEIGHTS = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)
_RATE = 0.03
"""Adam's step, as a share of the typical size of each layer's weights."""


class Personal(NamedTuple):
    network: Network
    choice: float
    """Steps of fine-tuning, or the weight of the local model. Zero leaves the model as it was."""
    losses: tuple[float, float]
    """The cross-validated loss before and after."""


def fine_tune(network: Network, patients: Sequence[Patient]) -> Personal:
    """Go on training at the site, and stop early."""
    return _choose(network, patients, _STEPS, lambda path: [path[steps] for steps in _STEPS])


def mixture(network: Network, patients: Sequence[Patient]) -> Personal:
    """Mix the consortium's weights with those of a model fitted to the site (Deng et al. 2020)."""

    def mixed(path: dict[int, Tensor]) -> list[Tensor]:
        return [path[0].lerp(path[_STEPS[-1]], weight) for weight in _WEIGHTS]

    return _choose(network, patients, _WEIGHTS, mixed)


def _choose(
    network: Network,
    patients: Sequence[Patient],
    choices: Sequence[float],
    candidates: Callable[[dict[int, Tensor]], list[Tensor]],
) -> Personal:
    network = copy.deepcopy(network).eval()
    start = parameters_to_vector(network.parameters()).detach()
    folds = _folds(network, patients)
    losses = []
    for held in folds:
        rest = [chunk for fold in folds if fold is not held for chunk in fold]
        tried = candidates(_descend(network, start, rest))
        losses.append(torch.stack([_held_out(network, weights, held) for weights in tried]))
    each = torch.cat(losses, dim=1).nan_to_num(torch.inf)  # [choices, patients]
    # A choice must beat the consortium's model by a standard error.
    gains = each[0] - each
    best = int((gains.mean(1) - gains.std(1) / each.shape[1] ** 0.5).nan_to_num(-1).argmax())
    everyone = [chunk for fold in folds for chunk in fold]
    chosen = candidates(_descend(network, start, everyone))[best] if best else start
    vector_to_parameters(chosen, network.parameters())
    return Personal(network, choices[best], (float(each[0].mean()), float(each[best].mean())))


@torch.no_grad()
def _folds(network: Network, patients: Sequence[Patient]) -> list[list[Chunk]]:
    """The labelled patients, prepared, in folds that their order does not affect."""
    folds: list[list[Chunk]] = [[] for _ in range(_FOLDS)]
    if len({patient.site for patient in patients}) > 1:
        raise InputError("A model is made personal to one site.", mend="Give one site's patients.")
    labelled = [
        patient
        for chunk in network.chunks(patients)
        for patient, cases in zip(
            chunk.patients, chunk.sum(chunk.graphs.labelled.int()), strict=True
        )
        if cases
    ]
    if len(labelled) < LEAST_PATIENTS:
        rule = (
            f"Training at the site needs {LEAST_PATIENTS} labelled patients, not {len(labelled)}."
        )
        raise InputError(rule, mend="Adapt without labels instead.")
    labelled = shuffled(labelled)
    for _ in each_site(network, patients):
        for at, fold in enumerate(folds):
            for chunk in network.chunks(labelled[at::_FOLDS]):
                fold.append(Chunk(chunk.patients, network.prepare(chunk.graphs), chunk.owner))
        name, offset = network.site.name, network.site.offset
    network.site.use(name, {} if offset is None else {"offset": offset})
    return folds


def _losses(network: Network, prepared: Sequence[Chunk]) -> Iterator[Tensor]:
    for chunk in prepared:
        outputs, _ = network(chunk.graphs)
        yield chunk.mean(network.task.loss(outputs, chunk.graphs) * chunk.graphs.labelled)


@torch.no_grad()
def _held_out(network: Network, weights: Tensor, prepared: Sequence[Chunk]) -> Tensor:
    vector_to_parameters(weights.clone(), network.parameters())
    return torch.cat(list(_losses(network, prepared)))


@torch.enable_grad()
def _descend(network: Network, start: Tensor, prepared: Sequence[Chunk]) -> dict[int, Tensor]:
    """The weights after each number of steps in `_STEPS`."""
    vector_to_parameters(start.clone(), network.parameters())
    optimiser = torch.optim.Adam(
        {"params": [w], "lr": _RATE * max(float(w.detach().square().mean().sqrt()), 1e-3)}
        for w in network.model.parameters()
    )
    path = {0: start}
    for step in range(1, _STEPS[-1] + 1):
        optimiser.zero_grad()
        for losses in _losses(network, prepared):
            losses.sum().backward()
        optimiser.step()
        if step in _STEPS:
            path[step] = parameters_to_vector(network.parameters()).detach()
    return path
