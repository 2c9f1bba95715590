"""Cut DIPY's three small diffusion scans into blocks that stand for patients.

    python examples/dmri/make_subjects.py $GNNMED_DATA/dmri [OUT]

The blocks share no voxel, but those of one scan are one person's. They go to OUT/blocks; OUT is
the data's own folder unless it is given.
"""

import argparse
import itertools
import shutil
from pathlib import Path

import nibabel
import numpy as np

SIDE = 5


def make_subjects(source, out):
    for path in sorted(source.glob("small_*.nii*")):
        scan, name = nibabel.load(path), path.name.split(".")[0]
        folder = out / "blocks" / name
        folder.mkdir(parents=True, exist_ok=True)
        for table in ("bval", "bvec"):
            shutil.copyfile(source / f"{name}.{table}", folder / f"scan.{table}")
        cuts = [np.array_split(np.arange(size), -(-size // SIDE)) for size in scan.shape[:3]]
        for number, ranges in enumerate(itertools.product(*cuts), 1):
            block = scan.slicer[tuple(slice(int(r[0]), int(r[-1]) + 1) for r in ranges)]
            nibabel.save(block, folder / f"{name}-{number}.nii.gz")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path, nargs="?")
    arguments = parser.parse_args()
    make_subjects(arguments.source, arguments.out or arguments.source)
