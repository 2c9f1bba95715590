import numpy as np
from PIL import Image
from scipy import ndimage

from gnnmed.anatomy.icosphere import icosphere
from gnnmed.anatomy.meshes import Mesh, unit
from gnnmed.frames.surface_files import label_gifti, shape_gifti, surface_gifti
from scenarios import scenario
from scenarios.volumes import (
    PATIENTS,
    phantom,
    save_picture,
    save_volume,
    write_pictures,
    write_study,
)

STATE = 'column = "state"\nclasses = ["well", "ill"]'
PARCELS = ["rest", "top", "front"]


def write_surfaces(folder, target, graph="", level=1):
    """Lumpy ellipsoids with a cap and a front, which is thinner in the ill."""
    sphere = icosphere(level)
    _, front, top = sphere.vertices.T
    labels = np.where(top > 0.4, 1, 2 * (front > 0.3))
    for at in range(PATIENTS):
        random = np.random.default_rng(at)
        shape = sphere.vertices * random.normal([30, 60, 45], 2) * (1 + 0.1 * top[:, None] ** 3)
        thickness = 2.5 - (labels == 2) * (at % 2) + 0.1 * random.normal(size=len(labels))
        (folder / f"p{at}.surf.gii").write_bytes(surface_gifti(Mesh(shape, sphere.faces)))
        (folder / f"p{at}.shape.gii").write_bytes(shape_gifti(thickness))
    (folder / "sphere.gii").write_bytes(surface_gifti(sphere))
    (folder / "label.gii").write_bytes(label_gifti(labels, PARCELS))
    for at in range(PATIENTS):
        for name in ("sphere.gii", "label.gii"):
            (folder / f"p{at}.{name}").write_bytes((folder / name).read_bytes())
    files = {name: f"{{id}}.{suffix}.gii" for name, suffix in SURFACE_FILES.items()}
    write_study(folder, target, f'kind = "surface"\nmeasures = ["thickness"]\n{graph}', files)


SURFACE_FILES = {"surface": "surf", "thickness": "shape", "sphere": "sphere", "labels": "label"}
PARCELLATION = f'kind = "segmentation"\nclasses = {PARCELS}'


@scenario
def surface_in_clusters(folder):
    write_surfaces(folder, PARCELLATION)
    return ["model.kind=gcn", "training.cluster=24"]


@scenario
def surface_on_a_sphere(folder):
    write_surfaces(folder, STATE, "icosphere = 1\nspectral = false")
    return ["model.kind=sage"]


def vessels(seed, side=32):
    """A thick fork, labelled 1, and a thin one, labelled 2."""
    random = np.random.default_rng(seed)
    labels = np.zeros((side, side), np.uint8)
    for value, column in zip((1, 2), random.permutation([0.25, 0.75]), strict=True):
        fork = np.array([random.uniform(0.4, 0.6), column])
        lines = np.zeros(labels.shape, bool)
        for end in ([0.05, column], [0.92, column - 0.15], [0.92, column + 0.15]):
            lines[tuple((side * np.linspace(fork, end, 2 * side)).astype(int).T)] = True
        labels[ndimage.binary_dilation(lines) if value == 1 else lines] = value
    return labels


def write_trees(folder, graph="", side=32):
    for at in range(PATIENTS):
        labels = vessels(at, side)
        labels[0, 2 * at] = 2
        Image.fromarray(labels).save(folder / f"p{at}_labels.png")
        Image.fromarray(labels > 0).save(folder / f"p{at}.png")
    target = 'kind = "segmentation"\nclasses = ["false", "vein", "artery"]'
    files = {"mask": "{id}.png", "labels": "{id}_labels.png"}
    write_study(folder, target, f'kind = "tree"\ndimensions = 2\n{graph}', files)


@scenario
def tree(folder):
    write_trees(folder)
    return ["model.kind=gat"]


def write_diffusion(folder, shape=(2, 2, 2), directions=12):
    """One fibre direction in each patient, with noise."""
    vectors = unit(np.random.default_rng(0).normal(size=(directions, 3)))
    for at in range(PATIENTS):
        random = np.random.default_rng(at)
        decay = np.exp(-0.3 - 1.4 * (vectors @ unit(random.normal(size=3))) ** 2)
        signal = 100 * np.append(1, decay) + 4 * random.normal(size=(*shape, directions + 1))
        save_volume(folder / f"p{at}.nii", signal.astype(np.float32))
        np.savetxt(folder / f"p{at}.bval", [[0, *[1000] * directions]])
        np.savetxt(folder / f"p{at}.bvec", np.vstack([[0, 0, 0], vectors]).T)
    files = {"image": "{id}.nii", "bvals": "{id}.bval", "bvecs": "{id}.bvec"}
    write_study(folder, 'kind = "reconstruction"', 'kind = "diffusion"', files)


@scenario
def missing_directions(folder):
    write_diffusion(folder)
    return ["model.hidden=4", "model.layers=1"]


@scenario
def outline(folder):
    write_pictures(folder, 'kind = "contour"\npoints = 8', 'nodes = "grid"')
    cohort = folder / "cohort.toml"
    cohort.write_text('labels = { 1 = "inside", 2 = "background" }\n' + cohort.read_text())


def write_views(folder, graph):
    for at in range(PATIENTS):
        for view, name in enumerate(("front", "side")):
            image, labels = phantom(2 * at + view, (16, 16))
            save_picture(folder / f"p{at}_{name}.png", image + (at % 2) * (labels == 2))
    files = {"front": "{id}_front.png", "side": "{id}_side.png"}
    graph = f'kind = "patches"\npictures = ["front", "side"]\ngrid = 2\n{graph}'
    write_study(folder, STATE, graph, files)


@scenario
def patches(folder):
    write_views(folder, 'encoder = "pixels"\nsize = 8')
