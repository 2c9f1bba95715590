"""Reading scans and label maps, and keeping their geometry."""

import base64
import gzip

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from nibabel.processing import resample_from_to
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

from gnnmed.anatomy.overlap import dice_by_class, surface_distance
from gnnmed.anatomy.scans import Grid, normalise, resample
from gnnmed.chunks import load_chunk
from gnnmed.errors import InputError
from gnnmed.readers.scans import read_label_map, read_scan
from gnnmed_sim.folds import run_fold
from gnnmed_sim.simulation import built_cohorts
from scenarios.volumes import SEGMENTATION, phantom, save_volume, write_study, write_volumes
from support import Files, command

SHAPE = (20, 16, 14)
AFFINE = np.array([[1, 0, 0, -7], [0, 1, 0, 3], [0, 0, 1, 40], [0, 0, 0, 1.0]])
BOTH = {"image": "{id}.nii", "labels": "{id}_labels.nii"}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    files = Files(tmp_path_factory.mktemp("balls"))
    write_volumes(files.folder, SHAPE)
    study = files.study("privacy.noise=off", "training.steps=30")
    fold = run_fold(study, files.patients(study), seed=0)
    exact = study.target.metrics(fold.predictions)
    assert exact["dice"] > 0.85
    for name in ("dice", "surface_distance", "dice_dark"):
        assert fold.outcome.released[name] == pytest.approx(exact[name], abs=0.01)
    return fold.outcome.network.eval()


def one_case(folder, study, files=BOTH, cohort=""):
    write_study(folder, SEGMENTATION, "", files, cohort=cohort, patients=1)
    return load_chunk(Files(folder).patients(study), dense=False).graphs


def segment(network, folder, image):
    """The label map that is written for an image with no labels."""
    nibabel.save(image, folder / "p0.nii")
    graphs = network.prepare(one_case(folder, network.study, {"image": "{id}.nii"}))
    (files,) = network.task.artefacts(network(graphs)[0], graphs, network.threshold)
    labels, doubt = (
        nibabel.Nifti1Image.from_bytes(gzip.decompress(files[f".{name}.nii.gz"]))
        for name in ("labels", "uncertainty")
    )
    for written in (labels, doubt):
        assert written.shape == image.shape
        np.testing.assert_allclose(written.affine, image.affine, atol=1e-4)
    assert 0 <= doubt.get_fdata().min() < 0.1 < 0.5 < doubt.get_fdata().max() <= 1
    assert files[".overlay.png"].startswith(b"\x89PNG")
    return labels


def test_a_flipped_and_rescaled_copy_has_the_same_labels(network, tmp_path):
    image = nibabel.Nifti1Image(phantom(50, SHAPE)[0], AFFINE)
    turned = image.as_reoriented([[2, -1], [0, 1], [1, -1]])
    turned = nibabel.Nifti1Image(1000 * turned.get_fdata() + 50, turned.affine)
    back = nibabel.as_closest_canonical(segment(network, tmp_path, turned))
    np.testing.assert_array_equal(back.dataobj, segment(network, tmp_path, image).dataobj)


def test_a_resampled_copy_has_the_same_anatomy(network, tmp_path):
    image = nibabel.Nifti1Image(phantom(51, SHAPE)[0], AFFINE)
    finer = AFFINE @ [[-0.5, 0, 0, 19.25], [0, 0.8, 0, -0.1], [0, 0, 1.4, 0.2], [0, 0, 0, 1]]
    copy = resample_from_to(image, ((40, 20, 10), finer), mode="nearest")
    found = segment(network, tmp_path, copy)
    expected = resample_from_to(segment(network, tmp_path, image), found, order=0)
    assert dice_by_class(np.asarray(found.dataobj), np.asarray(expected.dataobj), 3).min() > 0.8


def test_an_oblique_grid_keeps_world_coordinates():
    cos, sin = np.cos(0.4), np.sin(0.4)
    tilted = Grid((30, 20), np.array([[cos, -2 * sin, 5], [sin, 2 * cos, -9], [0, 0, 1]]))
    spot = np.zeros(tilted.shape, np.float32)
    spot[11:14, 6:9] = 1
    upright = tilted.upright(1.0)
    moved = resample(spot, tilted, upright)
    centre = np.average(np.argwhere(moved > -1), axis=0, weights=moved.ravel())
    np.testing.assert_allclose(upright.world(centre), tilted.world(np.array([12, 7])), atol=0.1)


def test_padding_and_hot_voxels_do_not_set_the_scale():
    image = np.random.default_rng(0).normal(100, 10, 4000).astype(np.float32)
    spoilt = np.concatenate([image, np.zeros(9000), [1e9]]).astype(np.float32)
    np.testing.assert_allclose(normalise(spoilt)[:4000], normalise(image), atol=0.05)


def write_series(folder, values):
    """Coronal slices 3 mm apart, whose names are in no order."""
    folder.mkdir()
    series = generate_uid()
    for at, name in enumerate(np.random.default_rng(0).permutation(values.shape[2])):
        data = Dataset()
        data.file_meta = FileMetaDataset()
        data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        data.SOPClassUID, data.SeriesInstanceUID = MRImageStorage, series
        data.set_pixel_data(values[..., at].astype(np.uint16), "MONOCHROME2", 16)
        data.ImageOrientationPatient, data.PixelSpacing = [1, 0, 0, 0, 0, -1], [2, 0.5]
        data.ImagePositionPatient = [10, 20 + 3 * at, 30]
        data.RescaleSlope, data.RescaleIntercept = 2, -100
        data.save_as(folder / f"IM{name}", enforce_file_format=True)
    (folder / ".DS_Store").write_text("not an image")


def test_a_dicom_series_is_placed_in_the_world(tmp_path):
    values = np.random.default_rng(0).integers(0, 900, (4, 5, 6))
    write_series(tmp_path / "series", values)
    scan = read_scan(tmp_path / "series", 3)
    np.testing.assert_array_equal(scan.values[0], 2 * values - 100)
    # Row 1, column 2, slice 3 is at (11, 29, 28) to the left, back and top.
    np.testing.assert_allclose(scan.grid.world(np.array([1, 2, 3])), [-11, -29, 28])


@pytest.mark.parametrize("fault", ["gap", "cut", "two series"])
def test_a_broken_series_is_refused(fault, tmp_path):
    write_series(tmp_path / "series", np.ones((4, 5, 6)))
    middle = tmp_path / f"series/IM{np.random.default_rng(0).permutation(6)[3]}"
    if fault == "gap":
        middle.unlink()
    elif fault == "cut":
        middle.write_bytes(middle.read_bytes()[:-20])
    else:
        write_series(tmp_path / "other", np.ones((4, 5, 6)))
        (tmp_path / "other/IM0").rename(tmp_path / "series/extra")
    words = {"gap": "evenly spaced", "cut": "cannot be read", "two series": "more than one series"}
    with pytest.raises(InputError, match=words[fault]):
        read_scan(tmp_path / "series", 3)


def test_a_label_map_may_be_stored_another_way_or_cropped(tmp_path):
    labels = phantom(0, SHAPE)[1]
    stored = (
        nibabel.Nifti1Image(labels, AFFINE).slicer[:, 1:-1].as_reoriented([[1, -1], [0, 1], [2, 1]])
    )
    nibabel.save(stored, tmp_path / "labels.nii")
    codes, names = read_label_map(tmp_path / "labels.nii", Grid(SHAPE, AFFINE))
    np.testing.assert_array_equal(np.array(names, int)[codes], labels)


def test_masks_as_people_save_them(tmp_path):
    mask, grid, path = np.eye(4, dtype=bool), Grid((4, 4), np.eye(3)), tmp_path / "mask.png"
    for mode in ("1", "L", "RGB", "RGBA"):
        Image.fromarray(mask).convert(mode).save(path)
        codes, names = read_label_map(path, grid)
        assert names == ["0", "1"] and (codes == mask).all()
    Image.fromarray((mask[..., None] * [255, 0, 16]).astype(np.uint8)).save(path)
    assert read_label_map(path, grid)[1] == ["0", "#ff0010"]


def test_a_site_maps_its_own_label_values(files_of, tmp_path):
    image, labels = phantom(0, SHAPE)
    own = np.array([0, 53, 17], np.uint8)[labels]
    own[0] = 1
    save_volume(tmp_path / "p0.nii", image)
    save_volume(tmp_path / "p0_labels.nii", own)
    study, mapped = files_of("volume").study(), '53 = "bright", 17 = "dark"'
    graphs = one_case(tmp_path, study, cohort=f'labels = {{ {mapped}, "*" = "background" }}')
    assert graphs.y.sum(0).tolist() == np.bincount(labels.ravel()).tolist()
    with pytest.raises(InputError, match='label "1" is not a class'):
        one_case(tmp_path, study, cohort=f"labels = {{ {mapped} }}")


IMAGE, LABELS = phantom(0, (8, 7, 6))
FAULTS = {
    "is blank": ("p0.nii", 0 * IMAGE, None),
    "holds 2 volumes": ("p0.nii", np.stack([IMAGE, IMAGE], -1), None),
    "three axes": ("p0.nii", IMAGE[0], None),
    "the limit is": ("p0.nii", IMAGE, np.diag([1000, 1000, 1000, 1])),
    "is not a class": ("p0_labels.nii", 7 * LABELS, None),
    "whole numbers": ("p0_labels.nii", LABELS / 3, None),
    "reaches outside": ("p0_labels.nii", LABELS, AFFINE),
}


@pytest.mark.parametrize("words", FAULTS)
def test_bad_files_are_named(words, tmp_path):
    write_volumes(tmp_path)
    name, values, affine = FAULTS[words]
    save_volume(tmp_path / name, values, affine)
    status, output = command(
        "sim", "run", tmp_path / "study.toml", tmp_path / "cohort.toml", "--out", tmp_path / "out"
    )
    assert status == 2 and words in output and name in output


def test_maps_are_written_and_overlays_stay_at_the_site(tmp_path):
    write_volumes(tmp_path)
    study, cohort, out = tmp_path / "study.toml", tmp_path / "cohort.toml", tmp_path / "out"
    settings = ["--set=training.steps=10", "--set=privacy.noise=off"]
    assert command("sim", "run", study, cohort, "--out", out, *settings)[0] == 0
    for row in pd.read_csv(out / "predictions.csv").itertuples():
        found, truth = (
            np.asarray(nibabel.load(path).dataobj)
            for path in (
                out / f"maps/{row.site}-{row.patient}.labels.nii.gz",
                tmp_path / f"{row.patient}_labels.nii",
            )
        )
        assert row.dice == pytest.approx(dice_by_class(found, truth, 3)[1:].mean(), abs=1e-3)
    assert not list(out.rglob("*overlay*"))

    local = tmp_path / "local"
    assert (
        command("site", "predict", out / "model.safetensors", tmp_path / "p0.nii", "--out", local)[
            0
        ]
        == 0
    )
    (overlay,) = local.glob("*.overlay.png")
    assert (
        base64.b64encode(overlay.read_bytes()).decode() in (local / "predictions.html").read_text()
    )
    assert len(list(local.glob("*.nii.gz"))) == 2


def test_overlap_measures():
    truth, found = np.array([0, 1, 1, 1, -1]), np.array([1, 1, 1, 0, 1])
    np.testing.assert_allclose(dice_by_class(found, truth, 3), [0, 2 / 3, np.nan])
    line = np.array([[0.0, 0], [0, 1]])
    assert surface_distance(line, line + np.array([3, 0]), 10) == 3
    assert surface_distance(line, line[:0], 10) == 10


def test_simulated_scanners_change_images_but_not_labels(tmp_path):
    write_volumes(tmp_path)
    study, cohort, built = Files(tmp_path).study(), tmp_path / "cohort.toml", []
    plain = cohort.read_text()
    for strength in (0, 1):
        cohort.write_text(f"{plain}[partition]\nsites = 3\nscanners = {strength}\n")
        with built_cohorts(study, [cohort]) as each:
            built.append({(p.id, p.site): p.graphs()[0] for p in each.patients})
    assert built[0].keys() == built[1].keys()
    for key, graph in built[0].items():
        assert not torch.equal(graph.frame.picture, built[1][key].frame.picture)
        assert torch.equal(graph.frame.truth, built[1][key].frame.truth)
