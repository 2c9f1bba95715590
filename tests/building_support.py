"""Run one builder on one record's files."""

from pathlib import Path

import torch

from gnnmed.cache import build_cases
from gnnmed.graphs.base import builders
from gnnmed.records.record import Record


def builder(kind, **keys):
    return builders.kinds()[kind].model_validate(keys)


def record_of(graph, files, **reading):
    files = files if isinstance(files, dict) else {"main": files}
    return Record("p", "site", {}, files, graph.Reading.model_validate(reading), Path("t.csv"), 2)


def built(graph, files, **reading):
    """The record's `Cases`, checked against the layout."""
    cases = build_cases(graph, record_of(graph, files, **reading))
    assert len(graph.layout.feature_names) in (0, graph.layout.features)
    for case in cases.graphs:
        assert case.x.shape == graph.layout.shape
        assert case.x.dtype == torch.float32
        assert case.x.isfinite().all()
        assert ("adj" in case) == (graph.layout.adj is None)
        adj = case.adj if "adj" in case else graph.layout.adj
        torch.testing.assert_close(adj, adj.T)
        assert adj.shape == (len(case.x),) * 2
        assert not adj.diagonal().any()
    return cases


def features(graph, files, **reading):
    return torch.stack([case.x for case in built(graph, files, **reading).graphs])
