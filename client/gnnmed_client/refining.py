"""Refine a segmentation that is on disk. Nothing of this leaves the site."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gnnmed.anatomy.refinement import chances_of, refine, uncertain_voxels
from gnnmed.anatomy.scans import Grid, Scan, resample
from gnnmed.errors import InputError
from gnnmed.frames.base import label_map
from gnnmed.frames.volume_files import map_files
from gnnmed.graphs.scanned import check_nodes, check_overlap
from gnnmed.readers.scans import is_volume, read_label_map, read_scan
from gnnmed.storage.files import write_whole

_MOST_VALUES = 1 << 28


def refine_file(image: Path, segmentation: Path, out: Path) -> tuple[int, list[Path]]:
    """How many voxels changed, and the files that were written."""
    values, affine = read_scan(image, 3 if image.is_dir() or is_volume(image) else 2)
    scan = Scan(np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0), affine)
    chances, numbers = _chances(segmentation, scan.grid)
    check_nodes(int(uncertain_voxels(chances).sum()), segmentation, "Crop the image.")
    found = label_map(iter(refine(scan, chances)))
    files = map_files(found._replace(labels=numbers[found.labels]), scan.grid)
    name = segmentation.name.removesuffix(".gz").rpartition(".")[0]
    out.mkdir(parents=True, exist_ok=True)
    written = {out / f"{name}.refined{suffix}": content for suffix, content in files.items()}
    for path, content in written.items():
        write_whole(path, content)
    return int((found.labels != chances.argmax(0)).sum()), list(written)


def _chances(path: Path, grid: Grid) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """[classes, *shape] on the image's grid, and each class's number in a label map."""
    if len(grid.shape) == 3:
        given = read_scan(path, 3)
        values = given.values.astype(np.float32)
        if len(values) > 1 or (values != values.round()).any():
            if not ((values >= 0) & (values <= 1.001)).all():
                raise InputError("These are neither whole labels nor probabilities.", file=path)
            check_overlap(given.grid, grid, path)
            chances = np.stack([resample(each, given.grid, grid, fill=0) for each in values])
            if len(values) == 1:
                chances = np.concatenate([np.zeros_like(chances), chances])
            elif not np.allclose(values.sum(0), 1, atol=0.05):
                mend = "Save one volume for each class, the background first."
                raise InputError("The probabilities do not add up to one.", file=path, mend=mend)
            chances[0] = (1 - chances[1:].sum(0)).clip(0)
            return chances, np.arange(len(chances), dtype=np.int32)
    codes, names = read_label_map(path, grid)
    if len(names) < 2 or len(names) * codes.size > _MOST_VALUES:
        rule = f"A map needs two labels or more, and labels × voxels below {_MOST_VALUES:,}."
        raise InputError(rule, file=path, mend=f"This one has {len(names)}.")
    if not all(name.isdecimal() and (len(grid.shape) == 3 or int(name) < 256) for name in names):
        raise InputError("Labels must be numbers from 0, and below 256 in a picture.", file=path)
    return chances_of(codes, len(names), grid), np.array(names).astype(np.int32)
