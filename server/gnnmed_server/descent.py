"""The training rounds."""

import logging
import math

import torch
from torch import Tensor

from gnnmed.errors import StudyError
from gnnmed.network import Network
from gnnmed.queries.gradient import Gradient
from gnnmed.training import Recipe
from gnnmed_server.federation import Federation, RoundLost

log = logging.getLogger("gnnmed.coordinator")


def train(federation: Federation, network: Network, patients: float) -> Recipe:
    """Train `network` in place. `patients` is the noised count for the whole roster."""
    study, roster = federation.study, len(federation.agreement.roster)
    query = Gradient(study, network)
    patients *= study.training.sampling
    variance = federation.variance(query, roster)
    budget = federation.plan[query.name].budget
    signal = patients * math.sqrt(budget / variance) if variance else math.inf
    network.model.tune(signal=signal, centre=network.centre)
    recipe = study.training.over(study.model.recipe(network.layout, signal))

    optimiser = _optimiser(network, recipe)
    settings = optimiser.param_groups[0]
    previous = None
    for _ in range(recipe.steps):
        local_rate = torch.tensor(settings["lr"] * roster / patients)
        try:
            total = federation.ask(
                query,
                clip=recipe.clip,
                fraction=1 / recipe.steps,
                arguments={"local_rate": local_rate},
            )
        except RoundLost as lost:
            log.warning("%s", lost)
            continue
        present = patients * len(total.sites) / roster
        gradient = total.values / present
        noise = total.noise * math.sqrt(study.training.local_steps) / present
        if (
            recipe.optimiser == "sgd"
            and previous is not None
            and _overshot(previous, gradient, noise)
        ):
            settings["lr"] /= 2
        previous = gradient
        sizes = [weights.numel() for weights in network.parameters()]
        for weights, part in zip(network.parameters(), gradient.split(sizes), strict=True):
            weights.grad = part.view_as(weights).to(weights)
        optimiser.step()
        if not all(weights.isfinite().all() for weights in network.parameters()):
            raise StudyError("Training diverged. Lower training.learning_rate.")
    if previous is None:
        raise StudyError("Every round of training was lost.")
    return recipe


def _optimiser(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.optimiser == "adam":
        return torch.optim.AdamW(network.parameters(), rate, weight_decay=decay)
    return torch.optim.SGD(network.parameters(), rate, recipe.momentum, weight_decay=decay)


def _overshot(previous: Tensor, gradient: Tensor, noise: float) -> bool:
    """Whether the last step turned the gradient round, by more than its noise could."""
    length = float(previous.norm())
    signal = max(length**2 - len(previous) * noise**2, 0)
    return float(previous @ gradient) < -0.5 * signal - 3 * noise * length
