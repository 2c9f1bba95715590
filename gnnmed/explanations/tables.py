"""Each patient's explanation, as tables that stay at the patient's site."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from gnnmed.adaptation.local import each_site
from gnnmed.chunks import load_chunk
from gnnmed.errors import InputError, nearest
from gnnmed.explanations.attention import NO_ATTENTION, attention_layers
from gnnmed.explanations.methods import METHODS, each_case
from gnnmed.explanations.probe import Attribution, Probe, gradient_of
from gnnmed.network import Network
from gnnmed.patients import Patient
from gnnmed.pyg import Data
from gnnmed.report.words import node_names
from gnnmed.sections.assessment import Method
from gnnmed.terminal.progress import progress

_EFFORT = 4


class Explanations(NamedTuple):
    """Each has `patient`, `site`, `case` and `attribution`. Cases and nodes count from one."""

    regions: pd.DataFrame
    edges: pd.DataFrame
    features: pd.DataFrame
    """Empty unless the graphs' features have names, as a table's do."""


@torch.no_grad()
def explain(
    network: Network, patients: Sequence[Patient], method: Method, edges: int
) -> Explanations:
    if method not in METHODS:
        raise InputError(f'Unknown method "{method}". {nearest(method, METHODS)}')
    if edges < 0:
        raise InputError(f"edges is how many to list, so it cannot be {edges}.")
    if method == "attention" and not attention_layers(network):
        raise InputError(NO_ATTENTION)
    tables: list[list[dict[str, Any]]] = [[], [], []]
    for own in each_site(network.eval(), patients):
        for patient in progress(own, "Explaining"):
            chunk = load_chunk([patient], dense=network.layout.dense)
            for number, case in enumerate(each_case(chunk.graphs), 1):
                whose = {"patient": patient.id, "site": patient.site, "case": number}
                whose |= {"record": patient.records[number - 1]} if patient.records else {}
                found = _attribute(network, case, method)
                rows = _regions(network, case, found), _edges(network, found, edges)
                for table, own_rows in zip(tables, (*rows, _features(network, found)), strict=True):
                    table += [whose | own_rows] if own_rows else []
    return Explanations(*map(_joined, tables))


def _joined(cases: list[dict[str, Any]]) -> pd.DataFrame:
    """Each case gives a column either a value for each of its rows, or one for all of them."""
    rows = [len(case["attribution"]) for case in cases]
    columns = {}
    for name in max(cases, key=len, default={}):
        values: list[Any] = [case.get(name) for case in cases]
        if np.ndim(values[0]):
            columns[name] = np.concatenate(values)
        else:
            columns[name] = pd.Series(values).repeat(rows).array
    return pd.DataFrame(columns)


def _attribute(network: Network, case: Data, method: Method) -> Attribution:
    graphs = network.prepare(case)
    direction = gradient_of(lambda at: network.task.explained(at, graphs), network(graphs)[0])
    probe = Probe(network, case, direction)
    found = METHODS[method].run(probe, _EFFORT)
    if found.edges is None and METHODS[method].signed and "adj" in probe.inputs:
        adj = probe.inputs.adj  # To first order, what would be lost with each edge.
        loss = adj * gradient_of(lambda each: probe(probe.x, each), adj)
        return found._replace(edges=loss + loss.mT)
    return found


def _regions(network: Network, case: Data, found: Attribution) -> dict[str, Any]:
    values, layout = found.regions.flatten().numpy(), network.layout
    columns: dict[str, Any] = {"node": np.arange(len(values)) + 1}
    if layout.dense:
        columns["name"] = np.array(node_names(layout), object)
    positions = layout.positions if layout.dense else case.get("pos")
    if positions is not None:
        columns |= dict(zip("xyz", positions.T.double().numpy().round(2), strict=False))
    return columns | {"attribution": values}


def _edges(network: Network, found: Attribution, most: int) -> dict[str, Any]:
    if found.edges is None:
        return {}
    values, names = found.edges[0].triu(1).flatten(), np.array(node_names(network.layout), object)
    top = values.abs().topk(min(most, int(values.count_nonzero()))).indices
    one, other = np.divmod(top.numpy(), len(names))
    columns = {
        "node_a": one + 1,
        "node_b": other + 1,
        "name_a": names[one],
        "name_b": names[other],
        "attribution": values[top].numpy(),
    }
    return columns if len(top) else {}


def _features(network: Network, found: Attribution) -> dict[str, Any]:
    names = network.layout.feature_names
    if found.features is None or len(names) != network.layout.features:
        return {}
    return {"feature": np.array(names, object), "attribution": found.features[0].sum(0).numpy()}
