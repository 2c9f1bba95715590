"""Adaptation to a site's own records, without their labels.

It uses exact figures, so it costs no budget, and its results must stay at the site. Nothing here
may run on the way to a release.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnmed.adaptation.figures import Correction, anchored, kept
from gnnmed.adaptation.profiles import shift_map
from gnnmed.adaptation.site import ANY_SITE
from gnnmed.neighbours import local_banks, meet
from gnnmed.network import Network
from gnnmed.patients import Patient, by_site
from gnnmed.queries.site_figures import SiteFigure, SiteMeans, SiteProfile, SiteSpreads
from gnnmed.study import Study
from gnnmed.tasks.classes import Classes

LEAST_PATIENTS = 10
NO_GUARANTEE = {"private": False, "local": True, "epsilon": None, "delta": None}
"""What becomes of a model's guarantee once it holds exact figures."""
_MOST_CASE_MIX = 0.1
"""Where sites explain this much of the labels, their mean features are signal, not scanner."""


def each_site(network: Network, patients: Sequence[Patient]) -> Iterator[list[Patient]]:
    """Each site's patients, with the network set up for that site until the next is asked for.

    A model that was trained on harmonised sites adapts to an unknown one from the patients at hand.
    """
    site, options = network.site, network.study.adaptation
    expected = options.local != "none" and (options.features != "none" or options.labels)
    try:
        for name, own in by_site(patients).items():
            correction = site.known.get(ANY_SITE, site.known.get(name))
            if correction is None and expected:
                correction = estimate(network, own)
            site.use(name, correction or {})
            meet(network, own)
            yield own
    finally:
        site.use("", {})
        meet(network, [])


def adapted(network: Network, patients: Sequence[Patient]) -> Network:
    """A copy of `network` that has adapted to the sites which `adaptation.local` names."""
    local = network.study.adaptation.local
    sites = {
        name: own
        for name, own in by_site(patients).items()
        if local == "all" or (local != "none" and name not in network.site.known)
    }
    if sites or local_banks(network):
        network = copy.deepcopy(network)
        for bank in local_banks(network):
            bank.cohorts = by_site(patients)
        network.site.known |= {name: estimate(network, own) for name, own in sites.items()}
    return network


@torch.no_grad()
def estimate(network: Network, patients: Sequence[Patient], *, centre: bool = False) -> Correction:
    """The correction for the one site that `patients` stand for. `centre` insists on centring."""
    site, study = network.site, network.study
    if len(patients) < LEAST_PATIENTS:
        return {}
    found: Correction = {}
    if strength := _strength(study, float(site.priors.case_mix), centre):
        memory, scales = {}, site.harmoniser.scales and site.received(SiteSpreads.name)
        for figure in [SiteMeans, SiteSpreads][: 1 + scales]:
            site.use("", found)
            memory[figure.name] = _exact(figure(study, network), patients, labels=False)
            found = site.harmoniser.correction(memory)
        found["shift"] = found["shift"] * strength
    if study.adaptation.labels:
        site.use("", found)
        found |= site.priors.estimate(_chances(network, patients))
    site.use("", {})
    return found


def _strength(study: Study, case_mix: float, insist: bool) -> float:
    """How much of a site's departure from the centre to remove.

    Without labels, a scanner cannot be told from a sicker population. So unless the study says,
    only what instruments measure is moved, and only as far as the sites' classes were alike.
    """
    options = study.adaptation
    if study.graph.scaling == "none":
        return 0.0
    if insist or options.features != "none" or options.local == "new":
        return 1.0
    if options.labels:
        return 0.0
    if not (study.graph.needs_files and isinstance(study.target, Classes)):
        return float(options.local == "all")
    return max(0.0, 1 - (case_mix / _MOST_CASE_MIX) ** 2)


def _exact(query: SiteFigure, patients: Sequence[Patient], *, labels: bool) -> Tensor:
    total = torch.zeros(query.size, dtype=torch.float64)
    for chunk in query.network.chunks(patients):
        chunk.graphs.labelled &= labels
        count, rows = anchored(query.rows(chunk))
        finite = rows.isfinite().all(1)
        total += torch.cat([count[finite].sum()[None], rows[finite].sum(0)])
    return kept(total, 0.0)


def _chances(network: Network, patients: Sequence[Patient]) -> Tensor:
    task, rows = network.task, []
    assert isinstance(task, Classes)
    for chunk in network.chunks(patients):
        outputs, _ = network.eval()(network.prepare(chunk.graphs))
        rows.append(chunk.mean(task.chances(outputs)))
    return torch.cat(rows)


@torch.no_grad()
def exact_shift(network: Network, patients: Sequence[Patient]) -> dict[str, dict[str, Any]]:
    """The shift map without noise, for whoever holds every site's records."""
    study = network.study
    query, sites = SiteProfile(study.without_noise(), network), by_site(patients)
    profiles = {name: _exact(query, own, labels=True) for name, own in sorted(sites.items())}
    return shift_map(study.target, profiles, sites)
