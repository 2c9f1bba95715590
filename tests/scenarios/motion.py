import csv

import numpy as np

from scenarios import scenario
from scenarios.connectomes import write_connectomes

LIMBS = [["waist", "chest", "head"], ["chest", "left hand"], ["chest", "right hand"]]


def write_study(folder, graph, cohort, *, target=None, patients=12):
    """A study of two classes at three sites. Gives each patient's id and class, 0 or 1."""
    rows = [(f"p{n:02}", f"site{n % 3}", ["control", "case"][n % 2]) for n in range(patients)]
    with (folder / "patients.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([("id", "site", "diagnosis"), *rows])
    target = target or 'column = "diagnosis"\nclasses = ["control", "case"]'
    (folder / "study.toml").write_text(
        f'name = "signals"\n[target]\n{target}\n[privacy]\nepsilon = 3.0\n[graph]\n{graph}\n'
    )
    (folder / "cohort.toml").write_text(
        f'table = "patients.csv"\npatient = "id"\nsite = "site"\n{cohort}\n'
    )
    return [(patient, n % 2) for n, (patient, *_) in enumerate(rows)]


@scenario
def skeleton(folder, patients=12):
    """Cases raise the left hand and then the right; controls do it the other way round."""
    graph = f'kind = "skeleton"\nlimbs = {LIMBS}\nsteps = 16'
    random = np.random.default_rng(0)
    rest = np.array([[0, 0, 0], [0, 4, 0], [0, 6, 0], [-3, 3, 0], [3, 3, 0]])
    for patient, case in write_study(folder, graph, 'files = "{id}.txt"', patients=patients):
        time = np.linspace(0, 1, random.integers(30, 60))
        frames = rest + 0.2 * random.normal(size=(len(time), 5, 3))
        for joint, peak in zip((3, 4), (0.3, 0.7) if case else (0.7, 0.3), strict=True):
            frames[:, joint, 1] += 4 * np.exp(-(((time - peak) / 0.1) ** 2))
        np.savetxt(folder / f"{patient}.txt", frames.reshape(len(time), -1), fmt="%.3f")


@scenario
def connectome_windows(folder):
    write_connectomes(folder)
    return ["graph.steps=8", "graph.window=12", "graph.edges=top_k", "graph.neighbours=3"]
