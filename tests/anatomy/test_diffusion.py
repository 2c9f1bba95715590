import gzip

import nibabel
import numpy as np
import pytest
import torch
from scipy.special import sph_harm_y

from gnnmed.anatomy.meshes import unit
from gnnmed.anatomy.qspace import Scheme
from gnnmed.errors import InputError
from gnnmed.readers.diffusion import read_scheme
from gnnmed_sim.folds import run_fold
from scenarios.anatomy import write_diffusion
from scenarios.volumes import save_volume
from support import Files, real_data


def test_the_baseline_is_the_regularised_fit_of_spherical_harmonics():
    directions = unit(np.random.default_rng(0).normal(size=(40, 3)))
    polar, azimuth = np.arccos(directions[:, 2]), np.arctan2(directions[:, 1], directions[:, 0])
    degrees, orders = np.array([(n, m) for n in range(0, 9, 2) for m in range(-n, n + 1)]).T
    basis = sph_harm_y(degrees, orders, polar[:, None], azimuth[:, None])
    given, penalty = basis[:25], 0.006 * np.diag((degrees * (degrees + 1)) ** 2)
    expected = basis @ np.linalg.solve(given.conj().T @ given + penalty, given.conj().T)
    found = Scheme(np.full(40, 1000.0), directions).spherical(np.arange(40) < 25)
    np.testing.assert_allclose(found, expected.real, atol=1e-5)


def first_case(folder, *settings):
    return Files(folder).patients(Files(folder).study(*settings))[0].graphs()[0]


@pytest.mark.parametrize("withhold", ["directions", "slices"])
def test_what_is_withheld_reaches_no_feature(withhold, tmp_path):
    write_diffusion(tmp_path)
    before = first_case(tmp_path, f"graph.withhold={withhold}")
    wanted, signal = before.frame.wanted.view(2, 2, 2, 12), before.frame.signal.clone()
    assert wanted.float().mean() == 0.5
    assert torch.equal(wanted[:, :, 0], wanted[:, :, 1]) == (withhold == "directions")
    signal[..., 1:] += 500 * wanted
    save_volume(tmp_path / "p0.nii", signal.numpy())
    after = first_case(tmp_path, f"graph.withhold={withhold}")
    assert torch.equal(before.x, after.x) and not torch.equal(before.y, after.y)
    assert torch.equal(before.frame.interpolated, after.frame.interpolated)


def test_volumes_that_were_never_acquired_are_filled_in(tmp_path):
    write_diffusion(tmp_path, directions=30)
    whole = nibabel.load(tmp_path / "p0.nii").get_fdata().copy()
    save_volume(tmp_path / "p0.nii", whole[..., :25])
    case = first_case(tmp_path)
    assert not case.labelled
    content = case.frame.files(torch.zeros(case.num_nodes))[".dwi.nii.gz"]
    filled = nibabel.Nifti1Image.from_bytes(gzip.decompress(content)).get_fdata()
    np.testing.assert_allclose(filled[..., :25], whole[..., :25])
    assert np.abs(filled - whole)[..., 25:].mean() < 8


def test_the_model_beats_interpolation(tmp_path):
    write_diffusion(tmp_path, (3, 3, 3), directions=20)
    study = Files(tmp_path).study("privacy.noise=off", "training.steps=30", "model.hidden=12")
    fold = run_fold(study, Files(tmp_path).patients(study), seed=0)
    metrics = study.target.metrics(fold.predictions)
    assert metrics["nrmse"] < 0.9 * metrics["nrmse_interpolation"]
    assert fold.outcome.released["nrmse"] == pytest.approx(metrics["nrmse"], abs=0.005)


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("p0.bval", [[0, *[1] * 12]], "unit is s/mm²"),
        ("p0.bval", [[0, *[1000] * 11]], "12 b-values"),
        ("p0.bvec", np.zeros((3, 13)), "volume 2: A weighted volume has no direction"),
    ],
)
def test_bad_tables_are_named(name, values, words, tmp_path):
    write_diffusion(tmp_path)
    np.savetxt(tmp_path / name, values)
    with pytest.raises(InputError, match=words):
        first_case(tmp_path)


@pytest.mark.parametrize(("name", "count"), [("25", 25), ("64D", 64), ("101D", 101)])
def test_real_tables_read_either_way(name, count):
    stem = real_data("dmri") / f"small_{name}"
    scheme, weighted = read_scheme(stem.with_suffix(".bval"), stem.with_suffix(".bvec"))
    assert scheme.directions.shape == (count, 3) and not weighted[0]
