import json

import numpy as np
import pytest
import torch

from building_support import builder, built, features
from gnnmed.chunks import load_chunk
from gnnmed.errors import InputError
from gnnmed.study import Study

SMALL, LARGE = ({"kind": "connectome", "regions": n, "neighbours": 1} for n in (3, 5))


def test_each_view_comes_back_as_its_builder_made_it(tmp_path):
    series = np.random.default_rng(0).normal(size=(30, 5))
    np.save(tmp_path / "large.npy", series)
    np.save(tmp_path / "small.npy", np.corrcoef(series[:, :3].T))
    graph = builder("views", views={"small": SMALL, "large": LARGE})
    files = {name: tmp_path / f"{name}.npy" for name in graph.views}
    (case,) = built(graph, files, views={"small": {"holds": "matrix"}}).graphs
    views = graph.layout.split(case.apply(lambda value: value[None]))
    assert views["large"].x.equal(features(graph.views["large"], files["large"]))
    (small,) = built(graph.views["small"], files["small"], holds="matrix").graphs
    assert views["small"].x[0].equal(small.x)
    assert views["small"].adj[0].equal(small.adj)
    assert not case.adj[0, :5, 5:].any()
    assert graph.layout.cells.sum() == 15 + 6
    with pytest.raises(InputError, match='View "small" has no file'):
        built(graph, {"large": files["large"]})
    with pytest.raises(ValueError, match='Did you mean "small"'):
        graph.Reading.model_validate({"views": {"smal": {}}})


def test_views_keep_their_order_through_json(files_of):
    study = files_of("morphometry").study()
    content = study.model_dump(mode="json")
    content["graph"] = {"kind": "views", "views": {"z": SMALL, "a": LARGE}}
    study = Study.model_validate(content)
    again = Study.model_validate(json.loads(json.dumps(study.model_dump(), sort_keys=True)))
    assert list(study.layout.views) == list(again.layout.views) == ["a", "z"]


def test_morphometry_reads_each_regions_own_column(files_of):
    files = files_of("morphometry")
    thickness = np.loadtxt(files.folder / "patients.csv", delimiter=",", skiprows=1, usecols=[5, 8])
    x = load_chunk(files.patients(files.study()), dense=True).graphs.x
    torch.testing.assert_close(
        2.6 * (0.15 * x[:, [0, 3], 0]).exp(), torch.tensor(thickness).float()
    )
