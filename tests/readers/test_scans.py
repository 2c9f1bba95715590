import json

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from nibabel import cifti2
from nilearn.maskers import NiftiLabelsMasker
from nilearn.signal import clean

from building_support import builder, built, features, record_of
from gnnmed.errors import InputError
from gnnmed.graphs.connectivity import correlation
from gnnmed.readers.atlas import read_atlas, region_series
from gnnmed.signals.cleaning import Cleaning

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

NUMBERS = [2, 3, 5, 7, 11, 13]
NAMES = ["a", "b", "c", "d", "e", "f"]
AFFINE = np.diag([3.0, 3, 3, 1])
MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
SERIES = np.random.default_rng(0).normal(size=(80, 6)) @ np.triu(np.ones((6, 6)))


@pytest.fixture
def atlas(tmp_path):
    labels = np.zeros((12, 8, 7), np.int16)
    labels[:, 1:7, 1:5] = np.repeat(NUMBERS, 2)[:, None, None]
    nibabel.save(nibabel.Nifti1Image(labels, AFFINE), tmp_path / "atlas.nii.gz")
    return tmp_path / "atlas.nii.gz"


def write_scan(path, shape=(12, 8, 7, 60), affine=AFFINE, dtype=np.float32, seed=0, seconds=None):
    image = nibabel.Nifti1Image(np.random.default_rng(seed).normal(500, 20, shape), affine)
    image.set_data_dtype(dtype)
    if seconds:
        image.header.set_xyzt_units("mm", "msec")
        image.header["pixdim"][4] = 1000 * seconds
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path


def write_confounds(path, points, moved=()):
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(points, 6)), columns=MOTION)
    table["framewise_displacement"] = [np.nan] + [0.1 + (n in moved) for n in range(1, points)]
    table.to_csv(path, sep="\t", index=False, na_rep="n/a")
    return table[MOTION].to_numpy()


def connectome(atlas=None, **keys):
    return builder("connectome", regions=6, atlas=atlas and str(atlas), **keys)


OTHER_GRID = nibabel.affines.from_matvec(np.diag([-2.1, 2.1, 2.1]), [32.2, 0.4, 0.7])


@pytest.mark.parametrize(
    "scan",
    [
        {"path": "scan.nii"},
        {"path": "scaled.nii.gz", "dtype": np.int16},
        {"path": "flipped and finer.nii.gz", "shape": (16, 11, 9, 5), "affine": OTHER_GRID},
    ],
    ids=lambda scan: scan["path"],
)
def test_region_series_agree_with_nilearn(scan, atlas, tmp_path, monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # nilearn calls it often, at a second a test.
    path = write_scan(**scan | {"path": tmp_path / scan["path"]})
    expected = NiftiLabelsMasker(atlas, standardize=None, reports=False).fit_transform(path)
    np.testing.assert_allclose(region_series(path, read_atlas(atlas)), expected, rtol=1e-6)


@pytest.mark.parametrize("band", [{}, {"high_pass": 0.01, "low_pass": 0.1}, {"high_pass": 0.02}])
@pytest.mark.parametrize("moved", [(), (20, 21, 50)])
def test_cleaning_agrees_with_nilearn(band, moved, tmp_path):
    confounds = write_confounds(tmp_path / "c.tsv", 80, moved)
    cleaning = Cleaning(confounds=["motion"], detrend=True, scrub=0.5, **band)
    found = cleaning.apply(SERIES, tmp_path, tmp_path / "c.tsv", 2.0)
    kept = np.setdiff1d(np.arange(80), moved)
    expected = clean(
        SERIES,
        confounds=confounds,
        sample_mask=kept,
        standardize=None,
        t_r=2.0,
        filter="butterworth" if band else False,
        **band,
    )
    np.testing.assert_allclose(found, expected - expected.mean(0), atol=1e-8)


def test_a_region_out_of_view_keeps_its_place_through_cleaning(atlas, tmp_path):
    path = write_scan(tmp_path / "scan.nii", (10, 8, 7, 60), seconds=2)
    cases = built(connectome(atlas, cleaning={"detrend": True, "low_pass": 0.1}), path)
    assert cases.graphs[0].x.abs().amax(1).gt(1e-9).tolist() == [True] * 5 + [False]
    assert "1 of 6 regions are empty or constant (6)" in str(cases.notes[0])


def test_faulty_scans_are_refused(atlas, tmp_path):
    far = nibabel.affines.from_matvec(3 * np.eye(3), [500, 0, 0])
    faults = {
        "regions are in view": write_scan(tmp_path / "far.nii", affine=far),
        "four axes": write_scan(tmp_path / "mean.nii", (12, 8, 7)),
        "left and right": write_scan(tmp_path / "nowhere.nii", affine=None),
        "own space": write_scan(tmp_path / "sub-1_space-T1w_bold.nii"),
        "ends in volume": write_scan(tmp_path / "short.nii"),
        "cannot be read": write_scan(tmp_path / "short.nii.gz"),
        "CRC|cannot be read": write_scan(tmp_path / "altered.nii.gz"),
    }
    for path in tmp_path.glob("short*"):
        path.write_bytes(path.read_bytes()[:-5000])
    content = bytearray((tmp_path / "altered.nii.gz").read_bytes())
    content[-3000] ^= 1
    (tmp_path / "altered.nii.gz").write_bytes(content)
    for message, path in faults.items():
        with pytest.raises(InputError, match=message):
            built(connectome(atlas), path)
    with pytest.raises(InputError, match="repetition time, which is not given"):
        built(connectome(atlas, cleaning={"low_pass": 0.1}), write_scan(tmp_path / "scan.nii"))


def test_an_fmriprep_folder(atlas, tmp_path):
    folder = tmp_path / "sub-01" / "func"
    for seed, run in enumerate(["task-rest_run-1", "task-rest_run-2", "task-nback"]):
        for space in ("MNI152NLin6Asym", "T1w"):
            name = f"sub-01_{run}_space-{space}_desc-preproc_bold"
            write_scan(folder / f"{name}.nii.gz", seed=seed)
            (folder / f"{name}.json").write_text(json.dumps({"RepetitionTime": 1.5}))
        write_confounds(folder / f"sub-01_{run}_desc-confounds_timeseries.tsv", 60, [7])
    cleaning = {"confounds": ["motion"], "scrub": 0.5, "high_pass": 0.02}
    graph, rest = connectome(atlas, cleaning=cleaning), {"task": "rest"}
    with pytest.raises(InputError, match="differ in task"):
        built(graph, folder.parent)
    cases = built(graph, folder.parent, entities=rest)
    assert len(cases.graphs) == len(cases.scans) == 2
    assert "drops 1 of 60" in str(cases.notes[0])
    scan, confounds, _ = graph.sources(record_of(graph, folder.parent, entities=rest))[:3]
    files = {"main": scan.rename(tmp_path / "s.nii.gz"), "confounds": confounds}
    assert features(graph, files, repetition_time=1.5)[0].equal(cases.graphs[0].x)
    write_confounds(confounds, 60, range(40))
    with pytest.raises(InputError, match="leaves 21 of 60"):
        built(graph, files, repetition_time=1.5)
    write_confounds(confounds, 59)
    with pytest.raises(InputError, match="59 rows"):
        built(graph, files, repetition_time=1.5)


def test_every_form_of_one_scan_gives_one_graph(atlas, tmp_path):
    graph, order = connectome(atlas, names=NAMES), [3, 0, 5, 1, 4, 2]
    np.save(tmp_path / "series.npy", SERIES)
    expected, matrix = features(graph, tmp_path / "series.npy"), np.corrcoef(SERIES.T)
    np.save(tmp_path / "rows.npy", SERIES.T)
    np.savetxt(tmp_path / "z.txt", np.arctanh(matrix * (1 - np.eye(6))))
    pd.DataFrame(SERIES, columns=NAMES).iloc[:, order].to_csv(tmp_path / "named.csv")
    pd.DataFrame(SERIES, columns=NUMBERS).iloc[:, order].to_csv(tmp_path / "numbered.csv")
    pd.DataFrame(matrix, NAMES, NAMES).iloc[order, order].to_csv(tmp_path / "matrix.csv")
    voxels = [cifti2.BrainModelAxis.from_surface([at], 6, "cortex_left") for at in range(6)]
    parcels = cifti2.ParcelsAxis.from_brain_models([(NAMES[at], voxels[at]) for at in order])
    axes = (cifti2.SeriesAxis(0, 0.72, 80), parcels)
    nibabel.save(nibabel.Cifti2Image(SERIES[:, order], axes), tmp_path / "s.ptseries.nii")
    forms = {
        "rows.npy": {"transposed": True},
        "z.txt": {"holds": "fisher_z"},
        "named.csv": {},
        "numbered.csv": {},
        "matrix.csv": {"holds": "matrix"},
        "s.ptseries.nii": {},
    }
    for name, reading in forms.items():
        torch.testing.assert_close(features(graph, tmp_path / name, **reading), expected)
    with pytest.raises(InputError, match="looks transposed"):
        built(graph, tmp_path / "rows.npy")


def test_a_region_that_the_header_leaves_out_keeps_its_place(atlas, tmp_path):
    np.savetxt(tmp_path / "s.1D", np.delete(SERIES, 2, 1), header="2 3 7 11 13")
    linked = features(connectome(atlas), tmp_path / "s.1D")[0].abs().amax(1) > 1e-9
    assert linked.tolist() == [True, True, False, True, True, True]


def test_windows_slide_from_the_first_point_to_the_last(tmp_path):
    np.save(tmp_path / "s.npy", SERIES)
    x = features(connectome(measure="pearson", steps=4, window=20), tmp_path / "s.npy")[0]
    for step, part in enumerate(torch.tensor(SERIES).split(20)):
        expected = correlation(part).fill_diagonal_(0).float()
        torch.testing.assert_close(x[:, step], expected / expected.square().mean().sqrt())
    raw = features(connectome(measure="series", steps=30), tmp_path / "s.npy")
    scores = (SERIES - SERIES.mean(0)) / SERIES.std(0)
    np.testing.assert_allclose(raw[1, :, :, 0], scores[30:60].T, atol=1e-6)
    with pytest.raises(InputError, match="need 82 time points"):
        built(connectome(steps=3, window=80), tmp_path / "s.npy")
