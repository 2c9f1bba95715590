"""The course of a study, from the first count to the evaluation."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import torch

from gnnmed.network import Network
from gnnmed.queries.base import Groundwork, queries
from gnnmed.queries.census import Census
from gnnmed.queries.count import Count
from gnnmed.queries.moments import Centre, Spread
from gnnmed_server.adaptation import adapt, inherit
from gnnmed_server.assessment import assess
from gnnmed_server.descent import train
from gnnmed_server.federation import Federation, RoundLost


@dataclass(frozen=True)
class Outcome:
    network: Network
    released: dict[str, Any]
    """What the coordinator learnt, as JSON."""


def conduct(federation: Federation, *, seed: int) -> Outcome:
    """Run a study. Given `seed`, which sets the first weights, it depends only on the totals."""
    study = federation.study
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = Network(study)
    if study.census:
        census = Census(study, network)
        table = census.read(federation.ask_in_halves(census))
        return Outcome(network, {"census": table} | federation.attendance)
    if study.start:
        inherit(network, study.start)
    if study.frozen:
        released = adapt(federation, network) | assess(federation, network, 0)
        return Outcome(network, released | federation.attendance)

    count = Count(study, network)
    total = federation.ask_in_halves(count)
    patients = count.read(total) * len(federation.sites(count)) / len(total.sites)
    sizes = {site: float(own) for site, own in total.by_site.items()}
    for moment, buffer in ((Centre, network.centre), (Spread, network.spread)):
        if moment.name in federation.plan:
            query = moment(study, network)
            with suppress(RoundLost):
                buffer.copy_(query.read(federation.ask(query)))

    shift = adapt(federation, network)
    for name, kind in queries().items():
        if name in federation.plan and issubclass(kind, Groundwork):
            groundwork = kind(study, network)
            groundwork.apply(federation.ask_in_halves(groundwork))
    recipe = train(federation, network, patients, sizes)

    metrics = assess(federation, network, patients)
    released = {**metrics, **shift, "training_patients": patients, "recipe": asdict(recipe)}
    return Outcome(network, released | federation.attendance)
