"""A sweep on a Ray cluster, which the test starts in a network namespace of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))

from isolation import can_isolate, isolated, raise_loopback
from scenarios.connectomes import write_connectomes
from support import command


def sweep(folder, out):
    files = [folder / "study.toml", folder / "cohort.toml"]
    return ["sim", "sweep", *files, "--out", folder / out, "--seeds", "2", "--jobs", "1"]


def test_ray_gives_what_one_machine_does(tmp_path):
    if not can_isolate():
        pytest.skip("Ray is run only in a network namespace, which needs unshare.")
    write_connectomes(tmp_path, patients=60)
    done = isolated(__file__, tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert command(*sweep(tmp_path, "here"))[0] == 0
    there, here = (pd.read_csv(tmp_path / out / "methods.csv") for out in ("there", "here"))
    pd.testing.assert_frame_equal(there.drop(columns="seconds"), here.drop(columns="seconds"))


if __name__ == "__main__":
    raise_loopback()
    home = Path(sys.argv[1])
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = str(home)
    import ray

    cluster = ray.init(num_cpus=1, include_dashboard=False, object_store_memory=10**8)
    gnnmed = Path(sys.executable).with_name("gnnmed")
    address = cluster.address_info["gcs_address"]
    subprocess.run([gnnmed, *sweep(home, "there"), "--ray", address], check=True)
