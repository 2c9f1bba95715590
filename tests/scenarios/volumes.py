import nibabel
import numpy as np
from PIL import Image

from scenarios import scenario

PATIENTS = 12
SEGMENTATION = 'kind = "segmentation"\nclasses = ["background", "bright", "dark"]'


def write_study(folder, target, graph, files, *, cohort="", patients=PATIENTS):
    """Patients p0, p1, … at three sites, of whom the odd ones are ill."""
    rows = [f"p{at},site{at % 3},{('well', 'ill')[at % 2]}" for at in range(patients)]
    (folder / "patients.csv").write_text("\n".join(["id,site,state", *rows]))
    study = f'name = "anatomy"\n[target]\n{target}\n[graph]\n{graph}\n[privacy]\nepsilon = 8\n'
    (folder / "study.toml").write_text(study)
    named = "".join(f'{name} = "{pattern}"\n' for name, pattern in files.items())
    head = 'table = "patients.csv"\npatient = "id"\nsite = "site"\n'
    (folder / "cohort.toml").write_text(f"{head}{cohort}\n[files]\n{named}")


def phantom(seed, shape, noise=0.15):
    """An image and its labels: a bright ball beside a dark one."""
    random = np.random.default_rng(seed)
    places = np.moveaxis(np.indices(shape), 0, -1) / shape
    labels = np.zeros(shape, np.uint8)
    for value, first in ((1, 0.28), (2, 0.72)):
        centre = np.array([first, 0.5, 0.5][: len(shape)]) + random.uniform(-0.06, 0.06, len(shape))
        labels[np.linalg.norm(places - centre, axis=-1) < random.uniform(0.18, 0.24)] = value
    image = np.array([2.0, 3.0, 1.0])[labels] + noise * random.normal(size=shape)
    return image.astype(np.float32), labels


def save_volume(path, values, affine=None):
    nibabel.save(nibabel.Nifti1Image(values, np.eye(4) if affine is None else affine), path)


def save_picture(path, image):
    Image.fromarray((60 * image).clip(0, 255).astype(np.uint8)).save(path)


def write_volumes(folder, shape=(8, 7, 6), graph=""):
    for at in range(PATIENTS):
        image, labels = phantom(at, (shape[0] + at % 2, *shape[1:]))
        save_volume(folder / f"p{at}.nii", image)
        save_volume(folder / f"p{at}_labels.nii", labels)
    files = {"image": "{id}.nii", "labels": "{id}_labels.nii"}
    write_study(folder, SEGMENTATION, f'kind = "volume"\ncell = 2\nscales = [1]\n{graph}', files)


def write_pictures(folder, target=SEGMENTATION, graph="", shape=(14, 12)):
    for at in range(PATIENTS):
        image, labels = phantom(at, shape)
        save_picture(folder / f"p{at}.png", image)
        Image.fromarray(labels).save(folder / f"p{at}_labels.png")
    files = {"image": "{id}.png", "labels": "{id}_labels.png"}
    write_study(folder, target, f'kind = "image"\ncell = 2\nscales = [1]\n{graph}', files)


@scenario
def volume(folder):
    write_volumes(folder)
    return ["model.hidden=4", "graph.scaling=standardise"]


@scenario
def image(folder):
    """Cells on a grid, and one patient with two pictures."""
    write_pictures(folder, graph='nodes = "grid"')
    cohort = folder / "cohort.toml"
    cohort.write_text('merge = { p3 = "p0" }\n' + cohort.read_text())
