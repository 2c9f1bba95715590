"""The rounds that measure how the sites differ, and that make up for it."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from gnnmed.adaptation.figures import kept, read_figure, trust
from gnnmed.adaptation.profiles import case_mix, read_profile, shift_map, together
from gnnmed.network import Network
from gnnmed.queries.covariate_effects import CovariateEffects
from gnnmed.queries.site_figures import SiteFigure, SiteMeans, SiteProfile, SiteSpreads, SiteStates
from gnnmed.sections.start import Start
from gnnmed_server.federation import Federation, RoundLost

_REFRESHES = 3


def inherit(network: Network, start: Start) -> None:
    """Take over an earlier model: all of it if it is frozen, or else its weights and scaling."""
    earlier = start.earlier.network
    alike = earlier.study.adaptation == network.study.adaptation
    network.site.known = {name: c if alike else {} for name, c in earlier.site.known.items()}
    if start.frozen:
        network.load_state_dict(earlier.state_dict())
    else:
        network.model.load_state_dict(earlier.model.state_dict())
        for name in ("centre", "spread", "prior"):
            network.get_buffer(name).copy_(earlier.get_buffer(name))


def adapt(federation: Federation, network: Network) -> dict[str, Any]:
    """Set the network's consortium figures and each site's correction. Gives what was learnt."""
    study, plan, site = federation.study, federation.plan, network.site
    trainers = [] if study.frozen else federation.agreement.trainers
    memories: dict[str, dict[str, Tensor]] = defaultdict(dict)

    def ask(figure: type[SiteFigure]) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Every site's figure, and those of them that the consortium's own should follow."""
        try:
            figures = _ask(federation, figure(study, network)) if figure.name in plan else {}
        except RoundLost:
            site.lose(figure.name)
            return {}, []
        for name, stored in figures.items():
            memories[name][figure.name] = stored
        return figures, [figures[name] for name in trainers if name in figures]

    profiles, own = ask(SiteProfile)
    if own:
        labels = [read_profile(study.target, stored)[0] for stored in own]
        site.priors.typical.copy_(together(labels).mean)
        site.priors.case_mix.fill_(case_mix(labels))
    _, own = ask(SiteMeans)
    if own and CovariateEffects.name in plan:
        site.harmoniser.typical.copy_(site.harmoniser.covariate_means(read_figure(_pooled(own))))
        query = CovariateEffects(study, network)
        with suppress(RoundLost):
            site.harmoniser.effects.copy_(query.read(federation.ask(query)))
    _, own = ask(SiteSpreads)
    if own:
        _pool_variances(network, _pooled(own))

    for name in trainers:
        site.name = name
        site.known[name] = site.correction(memories[name])
    site.use("", {})
    if not profiles:
        return {}
    return {"shift": shift_map(study.target, profiles, trainers)}


def refresh_states(federation: Federation, network: Network, done: int, rounds: int) -> None:
    """Before a round of training, renew the moments that the sites align, if it is time to."""
    if SiteStates.name not in federation.plan:
        return
    due = {max(1, rounds * k // (_REFRESHES + 1)) for k in range(1, _REFRESHES + 1)}
    if done in due or (done and not federation.study.private):  # Without noise they are free.
        query = SiteStates(federation.study, network)
        with suppress(RoundLost):
            figures = _ask(federation, query, 1 / len(due))
            query.aligner.typical.copy_(read_figure(_pooled(list(figures.values()))).mean)


def _ask(federation: Federation, query: SiteFigure, fraction: float = 1.0) -> dict[str, Tensor]:
    """Each site's figure, exactly as that site now remembers it."""
    cost = federation.plan[query.name].budget * fraction
    noise = cost**-0.5 if cost else 0.0
    total = federation.ask(query, fraction=fraction, arguments={"noise": torch.tensor(noise)})
    return {site: kept(total.by_site[site], noise) for site in total.sites}


def _pooled(figures: list[Tensor]) -> Tensor:
    stored = torch.stack(figures).double()
    return kept(stored[:, :-1].sum(0), float(stored[:, -1].norm()))


def _pool_variances(network: Network, stored: Tensor) -> None:
    harmoniser = network.site.harmoniser
    variances, noise = harmoniser.variances(read_figure(stored))
    level = variances.mean().clamp(min=max(noise / variances.numel() ** 0.5, 1e-12))
    harmoniser.detail.fill_(trust(variances - level, noise**2))
    floor = level / 10 if noise else 0.0
    harmoniser.pooled.copy_(level.lerp(variances, harmoniser.detail).clamp(min=floor))
