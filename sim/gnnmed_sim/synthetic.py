"""Synthetic fMRI cohorts with a known answer, written as the files that a site would have.

Regions follow a few shared networks, which are smooth in space. Each class but the first adds one
more signal to a few regions of its own: the planted biomarker. Each site adds signals of its own to
every scan, as a scanner or a pipeline would.
"""

import csv
import json
from pathlib import Path
from typing import Self

import nibabel
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from gnnmed.options import Options
from gnnmed.storage.files import drafting
from gnnmed.terminal.progress import progress

_NETWORKS = 5
_VOXEL_MM = 6.0
_SHAPE = np.array([23, 29, 19])


class Synthesis(Options):
    sites: int = Field(6, ge=1, le=1000)
    patients: int = Field(900, ge=2, le=100_000)
    regions: int = Field(40, ge=4, le=1000)
    points: int = Field(120, ge=3, le=10_000)
    classes: int = Field(2, ge=2, le=20)
    planted: int = Field(5, ge=2)
    effect: float = Field(0.45, ge=0)
    site_effect: float = Field(0.3, ge=0)
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.planted * (self.classes - 1) > self.regions:
            raise ValueError("There are too few regions to plant a biomarker for each class.")
        if self.sites > self.patients:
            raise ValueError("There are more sites than patients.")
        return self

    @property
    def names(self) -> list[str]:
        cases = ["case"] if self.classes == 2 else [f"case{k}" for k in range(1, self.classes)]
        return ["control", *cases]


def synthesise(options: Synthesis, out: Path | str) -> None:
    """Write `study.toml`, `cohort.toml`, a table, an atlas, the series and `truth.json`."""
    with drafting(Path(out), empty=True) as draft:
        _write(options, draft)


def _write(options: Synthesis, out: Path) -> None:
    (out / "series").mkdir()
    random = np.random.default_rng(options.seed)
    centres = _write_atlas(options.regions, random, out / "atlas.nii.gz")
    hubs = centres[random.integers(options.regions, size=_NETWORKS)]
    networks = np.exp(-np.square(hubs[:, None] - centres).sum(-1) / (2 * 35.0**2))
    scanners = options.site_effect * random.normal(size=(options.sites, 2, options.regions))
    planted = random.permutation(options.regions)[: options.planted * (options.classes - 1)]
    markers = np.zeros((options.classes, options.regions))
    markers[np.arange(1, options.classes).repeat(options.planted), planted] = options.effect

    rows = []
    for number in progress(range(options.patients), "Writing scans"):
        site, label = number % options.sites, random.integers(options.classes)
        own = networks + 0.1 * random.normal(size=networks.shape)
        loadings = np.vstack([own, scanners[site], markers[label] * random.uniform(0.5, 1.5)])
        series = random.normal(size=(options.points, len(loadings))) @ loadings
        series += random.normal(size=series.shape)
        patient = f"p{number + 1:05}"
        np.savetxt(out / "series" / f"{patient}.txt", series, fmt="%.3f")
        age, sex = random.integers(18, 80), random.choice(["female", "male"])
        rows.append([patient, f"site{site + 1}", options.names[label], age, sex])

    with (out / "patients.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([["id", "site", "diagnosis", "age", "sex"], *rows])
    truth = {n: np.flatnonzero(m).tolist() for n, m in zip(options.names, markers, strict=True)}
    (out / "truth.json").write_text(json.dumps({**options.model_dump(), "planted_regions": truth}))
    (out / "cohort.toml").write_text(_COHORT)
    classes = json.dumps(options.names)
    (out / "study.toml").write_text(_STUDY.format(classes=classes, regions=options.regions))


def _write_atlas(regions: int, random: np.random.Generator, path: Path) -> NDArray[np.float64]:
    """Share out an ellipsoid among random centres, and give the centres in millimetres."""
    middle = (_SHAPE - 1) / 2
    voxels = np.indices(tuple(_SHAPE)).reshape(3, -1).T
    voxels = voxels[np.square((voxels - middle) / middle).sum(1) <= 1]
    centres = random.choice(voxels, regions, replace=False)
    labels = np.zeros(_SHAPE, np.int16)
    labels[tuple(voxels.T)] = np.square(voxels[:, None] - centres).sum(-1).argmin(1) + 1
    affine = nibabel.affines.from_matvec(np.eye(3) * _VOXEL_MM, -middle * _VOXEL_MM)
    nibabel.save(nibabel.Nifti1Image(labels, affine), path)
    return (centres - middle) * _VOXEL_MM


_COHORT = """\
table = "patients.csv"
patient = "id"
site = "site"
files = "series/{id}.txt"
"""

_STUDY = """\
name = "synthetic"

[target]
column = "diagnosis"
classes = {classes}

[graph]
kind = "connectome"
regions = {regions}
atlas = "atlas.nii.gz"

[privacy]
epsilon = 3.0
delta = 1e-5
"""
