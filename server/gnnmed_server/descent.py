"""The training rounds."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from gnnmed.errors import StudyError
from gnnmed.network import Network
from gnnmed.queries.gradient import Gradient
from gnnmed.queries.pretext import PretextGradient
from gnnmed.sections.pretraining import keeping_readout
from gnnmed.sections.training import Recipe
from gnnmed.strategies.base import Updates
from gnnmed_server.adaptation import refresh_states
from gnnmed_server.federation import Federation, RoundLost


def train(
    federation: Federation, network: Network, patients: float, sizes: Mapping[str, float]
) -> Recipe:
    """Train `network` in place.

    `patients` is the noised count for all the sites that train, and `sizes` those that can be read.
    """
    study, query = federation.study, Gradient(federation.study, network)
    patients *= study.training.sampling
    recipe = _recipe(federation, query, patients)
    if study.pretraining:
        pretext = PretextGradient(study, network)
        with keeping_readout(network.model):
            _descend(federation, pretext, study.pretraining.recipe, patients, sizes)
    _descend(
        federation, query, recipe, patients, sizes, partial(refresh_states, federation, network)
    )
    return recipe


def _descend(
    federation: Federation,
    query: Gradient,
    recipe: Recipe,
    patients: float,
    sizes: Mapping[str, float],
    before_round: Callable[[int, int], None] = lambda done, rounds: None,
) -> None:
    study, network = query.study, query.network
    sites, local_steps = len(federation.sites(query)), study.training.local_steps
    own = recipe
    if local_steps > 1:  # The sites run the recipe's optimiser, and their changes are averaged.
        own = replace(recipe, optimiser="sgd", weight_decay=recipe.weight_decay * local_steps)
    optimiser = study.strategy.optimiser(network.parameters(), own)
    combine = study.strategy.combiner()

    rate, last = recipe.learning_rate, None
    for done in range(recipe.steps):
        before_round(done, recipe.steps)
        offered = {
            "rate": torch.tensor(rate),
            "adam": torch.tensor(recipe.optimiser == "adam"),
            "typical": torch.tensor(patients / sites),
            "last": torch.zeros(query.size) if last is None else last / local_steps,
        }
        arguments = {name: offered[name] for name in query.arguments}
        try:
            total = federation.ask(
                query, clip=recipe.clip, fraction=1 / recipe.steps, arguments=arguments
            )
        except RoundLost:
            continue
        present = patients * len(total.sites) / sites
        noise = total.noise * math.sqrt(local_steps)
        gradient = combine(Updates(total.values, total.by_site, noise, sizes)) / present
        descends = recipe.optimiser == "sgd" and isinstance(optimiser, torch.optim.SGD)
        if descends and last is not None and _overshot(last, gradient, noise / present):
            rate = optimiser.param_groups[0]["lr"] = rate / 2
        last = gradient
        _step(network, optimiser, gradient)
    if last is None:
        raise StudyError("Every round of training was lost.")


def _recipe(federation: Federation, query: Gradient, patients: float) -> Recipe:
    """The study's settings over the model's, whose steps are shared out among the rounds."""
    study, network = query.study, query.network
    variance = federation.variance(query, len(federation.sites(query)))
    budget = federation.plan[query.name].budget
    signal = patients * math.sqrt(budget / variance) if variance else math.inf
    if study.start is None:
        network.model.tune(signal=signal, centre=network.centre)
    recipe = study.model.recipe(network.layout, signal)
    clip = recipe.clip * math.sqrt(study.uncertainty.ensemble)  # It holds every member's gradient.
    rounds = math.ceil(recipe.steps / study.training.local_steps)
    return study.training.over(replace(recipe, steps=rounds, clip=clip))


def _step(network: Network, optimiser: torch.optim.Optimizer, gradient: Tensor) -> None:
    sizes = [weights.numel() for weights in network.parameters()]
    for weights, part in zip(network.parameters(), gradient.split(sizes), strict=True):
        weights.grad = part.view_as(weights).to(weights)
    optimiser.step()
    if not all(weights.isfinite().all() for weights in network.parameters()):
        raise StudyError("Training diverged. Lower training.learning_rate.")


def _overshot(previous: Tensor, gradient: Tensor, noise: float) -> bool:
    """Whether the last step turned the gradient round, by more than its noise could."""
    length = float(previous.norm())
    signal = max(length**2 - len(previous) * noise**2, 0)
    return float(previous @ gradient) < -0.5 * signal - 3 * noise * length
