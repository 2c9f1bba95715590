import json

import pytest

from isolation import can_isolate, isolated
from support import ROOT


@pytest.mark.parametrize("engine", ["superlink", "ray"])
def test_the_same_apps_run_on_flowers_engines(engine, tmp_path):
    if not can_isolate():
        pytest.skip("Flower's engines are run only in a network namespace, which needs unshare.")
    done = isolated(ROOT / "tests/engines.py", engine, tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (file,) = tmp_path.glob("coordinator/studies/*/released.json")
    released = json.loads(file.read_text())
    assert (tmp_path / "out/report.html").exists()
    assert not released["lost_rounds"]
    for site, verified in json.loads((tmp_path / "verified.json").read_text()).items():
        assert verified["releases"] == released["rounds_by_site"][site] == released["rounds"] > 1
