"""Make subjects by deforming the left hemisphere of the fsaverage5 template. They are not people.

    python examples/cortex/make_subjects.py $GNNMED_DATA/cortex [OUT]

Each is warped, stretched and turned, its vertices are shuffled, and its sphere is misregistered.
Parcel borders also shift against the folds. Sites differ in the bias and noise of their measures,
and half of the subjects have a thinner temporal cortex. They go to OUT/subjects; OUT is the data's
own folder unless it is given.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from gnnmed.anatomy.meshes import Mesh, unit
from gnnmed.frames.surface_files import label_gifti, shape_gifti, surface_gifti
from gnnmed.readers.surfaces import read_mesh, read_vertex_labels, read_vertex_values

SITES = {"north": (1.0, 0.1), "east": (1.1, 0.2), "south": (0.9, 0.35), "west": (1.05, 0.5)}
"""The gain of each site's measures, and their noise in standard deviations."""


def warp(points, random, size, wavelength):
    """A smooth random displacement, of about `size` along each axis."""
    waves = random.normal(size=(3, 16)) * 2 * np.pi / wavelength / np.sqrt(3)
    phases = random.uniform(0, 2 * np.pi, 16)
    return np.sin(points @ waves + phases) @ random.normal(size=(16, 3)) * size / np.sqrt(8)


def make_subjects(source, out, subjects=40):
    white = read_mesh(source / "white_left.gii.gz")
    sphere, count = unit(read_mesh(source / "sphere_left.gii.gz").vertices), len(white.vertices)
    labels, names = read_vertex_labels(source / "atlas-desikankilliany-lh.label.gii.gz", count)
    measures = {
        name: read_vertex_values(source / f"{name}_left.gii.gz", count)
        for name in ("curv", "sulc", "thick")
    }
    temporal = np.array(["temporal" in name for name in names])[labels]
    for number in range(subjects):
        random, site = np.random.default_rng(number), list(SITES)[number % len(SITES)]
        thinned = number // len(SITES) % 2
        folder = out / "subjects" / site / ("thinned" if thinned else "usual") / f"s{number:03}"
        folder.mkdir(parents=True, exist_ok=True)
        order = random.permutation(count)
        faces = order.argsort()[white.faces]

        shape = (white.vertices + warp(white.vertices, random, 3, 100)) * random.normal(1, 0.06, 3)
        shape = Rotation.from_rotvec(random.normal(0, 5, 3), degrees=True).apply(shape)
        registered = 100 * unit(sphere + warp(sphere, random, 0.04, 1.5))
        shifted = KDTree(sphere).query(unit(sphere + warp(sphere, random, 0.015, 0.7)))[1]
        files = {
            "white.surf.gii": surface_gifti(Mesh(shape[order], faces)),
            "sphere.surf.gii": surface_gifti(Mesh(registered[order], faces)),
            "aparc.label.gii": label_gifti(labels[shifted][order], names),
        }
        gain, noise = SITES[site]
        for name, values in measures.items():
            own = warp(sphere, random, 0.3, 0.5)[:, 0] + noise * random.normal(size=count)
            loss = 0.2 * thinned * temporal * (name == "thick")
            seen = gain * (values * (1 - loss) + values.std() * own)
            files[f"{name}.shape.gii"] = shape_gifti(seen[order])
        for name, content in files.items():
            (folder / name).write_bytes(content)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path, nargs="?")
    parser.add_argument("--subjects", type=int, default=40)
    arguments = parser.parse_args()
    make_subjects(arguments.source, arguments.out or arguments.source, arguments.subjects)
