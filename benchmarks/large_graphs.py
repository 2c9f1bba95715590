"""The peak memory of whole simulated studies on a 163,842-vertex surface and on a 256³ volume.

    python benchmarks/large_graphs.py [PATIENTS]

Each study runs `gnnmed sim run` in a process of its own, from files to report, on synthetic data.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from gnnmed.splits import Split
from sparse_step import write_meshes, write_volumes

STUDIES = {
    "Surface of 163,842 vertices": partial(write_meshes, level=7),
    "Volume of 256³ voxels, in 262,144 supervoxels": partial(
        write_volumes, shape=[256] * 3, cell=4
    ),
}


def salt(patients):
    """The first that gives one test patient and trains on the rest."""
    for text in map("s{}".format, range(10_000)):
        parts = [Split(salt=text).part(str(at)) for at in range(patients)]
        if parts.count("test") == 1 and "calibration" not in parts:
            return text
    raise SystemExit("Ask for fewer patients.")


def measure(folder, patients):
    settings = ["training.steps=2", "privacy.noise=site", f"split.salt={salt(patients)}"]
    files = [folder / "study.toml", folder / "cohort.toml", "--out", folder / "out"]
    command = [sys.executable, "-c", "from gnnmed.cli import main; main()", "sim", "run", *files]
    start = time.perf_counter()
    with subprocess.Popen(
        [*command, *(f"--set={each}" for each in settings)], stdout=sys.stderr
    ) as run:
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        raise SystemExit("The study failed.")
    return usage.ru_maxrss * 1024 / 1e9, time.perf_counter() - start


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 3
    for name, write in STUDIES.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), count)
            gigabytes, seconds = measure(Path(folder), count)
        print(f"{name}: {gigabytes:.2f} GB, {seconds:.0f} s", flush=True)
