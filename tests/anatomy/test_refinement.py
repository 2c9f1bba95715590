import nibabel
import numpy as np
import pytest
import torch
from scipy import ndimage

from gnnmed.anatomy.overlap import dice_by_class
from gnnmed.anatomy.refinement import refine, uncertain_voxels
from gnnmed.anatomy.scans import Scan
from gnnmed.chunks import load_chunk
from scenarios.volumes import phantom, save_volume, write_volumes
from support import Files, command

IMAGE, TRUTH = phantom(0, (24, 20, 20))
AFFINE = np.diag([-1.0, 1, 1, 1])


def rough():
    """Probabilities that are blurred, and a voxel out of place."""
    shifted = np.roll(np.eye(3, dtype=np.float32)[TRUTH], 1, axis=1)
    return np.moveaxis(ndimage.gaussian_filter(shifted, (1, 1, 1, 0)), -1, 0)


def dice(labels):
    return dice_by_class(labels, TRUTH, 3)[1:].mean()


def test_only_uncertain_voxels_change_and_dice_rises():
    chances = rough()
    refined, confident = refine(Scan(IMAGE[None], AFFINE), chances), ~uncertain_voxels(chances)
    np.testing.assert_array_equal(refined[:, confident], chances[:, confident])
    np.testing.assert_allclose(refined.sum(0), 1, atol=1e-5)
    assert dice(refined.argmax(0)) > dice(chances.argmax(0)) + 0.03


@pytest.mark.parametrize("form", ["probabilities", "labels"])
def test_the_command_refines_any_models_output(form, tmp_path):
    numbers = np.array([0, 1, 2] if form == "probabilities" else [0, 17, 530], np.int16)
    given = np.moveaxis(rough(), 0, -1) if form == "probabilities" else numbers[rough().argmax(0)]
    save_volume(tmp_path / "t1.nii", IMAGE, AFFINE)
    save_volume(tmp_path / "seg.nii.gz", given, AFFINE)
    status, _ = command(
        "site", "refine", tmp_path / "t1.nii", tmp_path / "seg.nii.gz", "--out", tmp_path
    )
    written = nibabel.load(tmp_path / "seg.refined.labels.nii.gz")
    assert status == 0 and (written.affine == AFFINE).all()
    assert np.unique(written.dataobj).tolist() == numbers.tolist()
    assert dice(np.searchsorted(numbers, written.get_fdata())) > dice(rough().argmax(0))


def test_the_command_refuses_logits(tmp_path):
    save_volume(tmp_path / "t1.nii", IMAGE)
    status, output = command("site", "refine", *[tmp_path / "t1.nii"] * 2, "--out", tmp_path)
    assert status == 2 and "nor probabilities" in output


def test_a_study_may_refine_its_own_predictions(tmp_path):
    write_volumes(tmp_path, (20, 16, 16), 'nodes = "grid"')
    study = Files(tmp_path).study("graph.cell=3")
    graphs = load_chunk(Files(tmp_path).patients(study)[:1], dense=False).graphs
    refining = study.target.model_copy(update={"refine": True})
    with torch.no_grad():
        plain, refined = (
            t.nonconformity((graphs.y + 0.01).log(), graphs) for t in (study.target, refining)
        )
    assert refined < plain - 0.02
