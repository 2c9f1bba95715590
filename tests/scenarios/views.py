import csv

import numpy as np

from scenarios import scenario
from scenarios.connectomes import write_connectomes

REGIONS = ["lh_cuneus", "lh_insula", "rh_cuneus", "rh_insula"]


def write_graph(folder, graph):
    """Replace the [graph] table of a synthetic study."""
    study = (folder / "study.toml").read_text()
    start, end = study.index("[graph]"), study.index("[privacy]")
    (folder / "study.toml").write_text(f"{study[:start]}[graph]\n{graph}\n{study[end:]}")


def write_files(folder, files):
    cohort = (folder / "cohort.toml").read_text()
    (folder / "cohort.toml").write_text(cohort.replace('"series/{id}.txt"', files))


def add_thickness(folder):
    with (folder / "patients.csv").open() as stream:
        header, *rows = csv.reader(stream)
    values = np.random.default_rng(0).uniform(2, 3, (len(rows), len(REGIONS))).round(3)
    with (folder / "patients.csv").open("w", newline="") as stream:
        csv.writer(stream).writerow(header + [f"{region}_thickness" for region in REGIONS])
        csv.writer(stream).writerows([*row, *own] for row, own in zip(rows, values, strict=True))


@scenario
def two_atlases(folder, **options):
    """Each coarse region is two of the fine ones."""
    write_connectomes(folder, **options)
    (folder / "coarse").mkdir()
    for path in (folder / "series").iterdir():
        series = np.loadtxt(path)
        np.savetxt(folder / "coarse" / path.name, series[:, ::2] + series[:, 1::2], fmt="%.3f")
    write_files(folder, '{ fine = "series/{id}.txt", coarse = "coarse/{id}.txt" }')
    write_graph(
        folder,
        'kind = "views"\n'
        'views.fine = { kind = "connectome", regions = 12, atlas = "atlas.nii.gz" }\n'
        'views.coarse = { kind = "connectome", regions = 6, neighbours = 2 }\n',
    )


@scenario
def morphometry(folder):
    write_connectomes(folder)
    add_thickness(folder)
    write_files(folder, "{}")
    write_graph(folder, f'kind = "morphometry"\nregions = {REGIONS}\nneighbours = 1\n')


@scenario
def function_and_structure(folder):
    write_connectomes(folder)
    add_thickness(folder)
    write_files(folder, '{ function = "series/{id}.txt" }')
    write_graph(
        folder,
        'kind = "views"\n'
        'views.function = { kind = "connectome", regions = 12, atlas = "atlas.nii.gz" }\n'
        f'views.structure = {{ kind = "morphometry", regions = {REGIONS}, neighbours = 1 }}\n',
    )
