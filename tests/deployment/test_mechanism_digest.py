"""An approval covers all the code that stands between a request and its reply."""

import grimp

from gnnmed import sources
from gnnmed_client import mechanism
from support import install_plugin


def test_whatever_a_running_site_can_import_is_covered():
    imports = grimp.build_graph("gnnmed", "gnnmed_client", cache_dir=None)
    kinds = ("graphs", "models", "queries", "strategies", "tasks")
    starts = {"gnnmed_client.runner"}.union(*(imports.find_children(f"gnnmed.{k}") for k in kinds))
    used = starts.union(*map(imports.find_upstream_modules, starts))
    assert {"gnnmed_client.witness", "gnnmed.readers.cells"} <= used
    covered = {name.removesuffix(".__init__") for name in mechanism.covered()}
    assert used <= covered


def test_an_upgrade_of_any_file_of_a_plugin_changes_the_mechanism(files_of, tmp_path, monkeypatch):
    (package := tmp_path / "lab").mkdir()
    (package / "__init__.py").write_text("")
    (package / "helpers.py").write_text("GAIN = 1")
    (package / "net.py").write_text(
        "from gnnmed.models.linear import Linear\nfrom lab import helpers\nclass Net(Linear): ..."
    )
    install_plugin(tmp_path, monkeypatch, "lab", "lab.net:Net")
    study = files_of("connectome").study("model.kind=lab")
    before = mechanism.mechanism(study)
    (package / "helpers.py").write_text("GAIN = 2")
    sources._tree_digest.cache_clear()
    assert mechanism.mechanism(study) != before
