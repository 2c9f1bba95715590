"""A site's time for a private round of training, on its CPU and on its GPU.

python benchmarks/gpu.py
"""

import statistics
import sys
import tempfile
from pathlib import Path

import torch

from gnnmed_sim.api import Rehearsal, Synthesis, synthesise
from gnnmed_sim.folds import run_fold

MODELS = [
    {"model.kind": "smooth"},
    {"model.kind": "gcn", "model.hidden": 64},
    {"model.kind": "gat"},
    {"model.kind": "gcn", "model.hidden": 512},
]


def main(folder):
    synthesise(Synthesis(sites=1, patients=1000, regions=200, points=60), folder)
    settings = {"privacy.noise": "site", "training.steps": 8, "explanation.group": False}
    print(torch.cuda.get_device_name(), "beside", torch.get_num_threads(), "CPU threads")
    with Rehearsal(folder / "study.toml", folder / "cohort.toml", settings=settings) as rehearsal:
        for model in MODELS:
            times = []
            for device in ("cpu", "auto"):
                study = rehearsal.study(model | {"device": device})
                traffic = run_fold(study, rehearsal.built(study).patients).traffic
                times.append(statistics.median(t.seconds for t in traffic if t.query == "gradient"))
            cpu, gpu = (1000 * seconds for seconds in times)
            print(f"{model}: CPU {cpu:.1f} ms, GPU {gpu:.1f} ms, {cpu / gpu:.1f}×", flush=True)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA GPU.")
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
