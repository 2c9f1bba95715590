"""The rounds after training: calibrate the model, test it and explain it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from gnnmed.estimates import from_tally, values_of
from gnnmed.explanations.biomarkers import findings
from gnnmed.network import Network
from gnnmed.queries.base import Query, Total
from gnnmed.queries.calibration import Calibration
from gnnmed.queries.evaluation import Evaluation, SiteEvaluation, SubgroupEvaluation
from gnnmed.queries.familiarity import Familiarity
from gnnmed.queries.saliency import Balance, EdgeSupport, RegionSupport
from gnnmed.queries.temperature import Temperature
from gnnmed_server.federation import Federation, RoundLost

Ask = Callable[[Query, Mapping[str, Tensor]], Total | None]


def assess(federation: Federation, network: Network, patients: float) -> dict[str, Any]:
    """Finish `network` in place, and give what was learnt. `patients` is the training count.

    A round that is lost here costs only its own figures, and not the trained model.
    """
    study = federation.study

    def ask(query: Query, arguments: Mapping[str, Tensor] | None = None) -> Total | None:
        if query.name not in federation.plan:
            return None
        try:
            return federation.ask(query, arguments=arguments)
        except RoundLost:
            return None

    familiarity = Familiarity(study, network)
    if total := ask(familiarity):
        network.fences.copy_(familiarity.read(total))
    temperature = Temperature(study, network)
    if total := ask(temperature):
        share = study.split.calibration
        network.temperature *= temperature.read(total, patients * share / (1 - share))
    calibration = Calibration(study, network)
    if total := ask(calibration):
        network.threshold.copy_(calibration.read(total))

    tests = [kind(study, network) for kind in (Evaluation, SiteEvaluation, SubgroupEvaluation)]
    tallies = {query.name: query.read(total) for query in tests if (total := ask(query))}
    pooled = tallies.get(Evaluation.name)
    estimates = from_tally(study.target, pooled["all"]) if pooled else {}
    return {
        **values_of(estimates),
        "estimates": estimates,
        "tallies": tallies,
        "temperature": float(network.temperature),
        "threshold": network.threshold.tolist(),
        "fences": network.fences.tolist(),
        "support": _explain(ask, network),
    }


def _explain(ask: Ask, network: Network) -> dict[str, Any]:
    """The sums of the group explanation. Edges are asked for only between regions worth it."""
    study = network.study
    balance, regions = Balance(study, network), RegionSupport(study, network)
    edges = EdgeSupport(study, network)
    if not (total := ask(balance, {})):
        return {}
    arguments = {"balance": balance.read(total)}
    if not (total := ask(regions, arguments)):
        return {}
    support: dict[str, Any] = {"regions": regions.read(total)}
    finding = findings([support["regions"]])
    ends = torch.tensor(finding["z"]).topk(edges.ends).indices.sort().values
    if len(finding["found"]) > 1 and (total := ask(edges, {**arguments, "ends": ends})):
        support |= {"edges": edges.read(total), "pairs": edges.pairs(ends).tolist()}
    return support
