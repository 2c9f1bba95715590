import numpy as np

from gnnmed_sim.synthetic import Synthesis, synthesise
from scenarios import scenario


def write_connectomes(folder, **options):
    small = {"sites": 3, "patients": 12, "regions": 12, "points": 30, "planted": 3}
    synthesise(Synthesis(**small | options), folder)


@scenario
def connectome(folder):
    write_connectomes(folder)


@scenario
def connectome_repeated_scans(folder):
    """Three classes, phenotypes, each patient's own edges, and one patient with ten scans."""
    write_connectomes(folder, classes=3)
    with (folder / "patients.csv").open("a") as table:
        for scan in range(9):
            series = np.random.default_rng(scan).normal(size=(8, 12))
            np.savetxt(folder / f"series/again{scan}.txt", series)
            table.write(f"again{scan},site1,case1,40,male\n")
    merge = ", ".join(f'again{scan} = "p00001"' for scan in range(9))
    with (folder / "cohort.toml").open("a") as cohort:
        cohort.write(f"merge = {{ {merge} }}\n")
    phenotypes = ["variables.age.range=[0, 120]", 'variables.sex.categories=["female", "male"]']
    return ["graph.edges=top_k", "graph.neighbours=3", "graph.scaling=standardise", *phenotypes]


@scenario
def connectome_local_steps(folder):
    write_connectomes(folder)
    return ["privacy.noise=site", "training.local_steps=2"]
