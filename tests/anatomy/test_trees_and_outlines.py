import numpy as np
import pytest
from scipy import ndimage

from gnnmed.anatomy.skeletons import skeleton_of
from gnnmed.chunks import load_chunk
from gnnmed.tasks.contour import outline
from scenarios.anatomy import vessels, write_trees
from scenarios.volumes import save_volume, write_study
from support import Files


def fork():
    """A thick trunk that splits into two thin branches, in three dimensions."""
    lines = np.zeros((3, 30, 30, 30), bool)
    for line, end in zip(lines, ([15, 15, 2], [4, 12, 27], [26, 20, 27]), strict=True):
        line[tuple(np.linspace([15, 15, 15], end, 60).round().astype(int).T)] = True
    return ndimage.binary_dilation(lines.any(0)) | ndimage.binary_dilation(lines[0], iterations=2)


def test_a_fork_is_three_branches_that_all_meet():
    skeleton = skeleton_of(fork())
    branch_of, edges = skeleton.branches()
    assert branch_of.max() == 2 and edges.shape == (2, 6)
    assert (skeleton.degrees == 1).sum() == 3
    assert skeleton.points[skeleton.depths().argmin(), 2] <= 16


def test_a_blob_that_thinning_erases_keeps_a_node():
    mask = np.zeros((8, 8, 8), bool)
    mask[2:4, 2:4, 2:4] = True
    skeleton = skeleton_of(mask)
    assert mask[tuple(skeleton.points.T)].all() and skeleton.branches()[0].tolist()[:1] == [0]


@pytest.mark.parametrize("nodes", ["branches", "points"])
def test_labels_return_to_exactly_the_masks_pixels(nodes, tmp_path):
    write_trees(tmp_path, f'nodes = "{nodes}"')
    (graph,) = Files(tmp_path).patients(Files(tmp_path).study())[0].graphs()
    expected = vessels(0)
    expected[0, 0] = 2
    found = graph.frame.decode(graph.y / graph.y.sum(1, keepdim=True))
    np.testing.assert_array_equal(found.labels, expected)


def test_a_false_branch_is_pruned_from_a_volume(tmp_path):
    mask, affine = fork().astype(np.uint8), np.diag([-0.8, 0.8, 1, 1])
    true = mask * (np.arange(30) < 18)[:, None, None]
    save_volume(tmp_path / "p0.nii", mask, affine)
    save_volume(tmp_path / "p0_true.nii", true.astype(np.uint8), affine)
    target = 'kind = "segmentation"\nclasses = ["false", "airway"]'
    files = {"mask": "{id}.nii", "image": "{id}.nii", "labels": "{id}_true.nii"}
    write_study(
        tmp_path, target, 'kind = "tree"\nspacing = 0.8\nchannels = ["image"]', files, patients=1
    )
    study = Files(tmp_path).study()
    (graph,) = Files(tmp_path).patients(study)[0].graphs()
    assert graph.x.shape[1] == study.layout.features and graph.x.isfinite().all()
    kept = graph.frame.decode(graph.y).labels
    assert not kept[20:].any() and (kept[:12] == mask[:12]).all()


def test_an_outline_is_even_clockwise_and_ignores_specks():
    region = np.hypot(*np.indices((40, 40)) - 20) < 12
    region[0, 0], region[20, 20] = True, False
    spokes = outline(region, 16) - 20
    np.testing.assert_allclose(np.hypot(*spokes.T), 12, atol=0.6)
    turns = np.diff(np.unwrap(np.arctan2(*spokes.T)))
    np.testing.assert_allclose(turns, np.pi / 8, atol=0.06)


def test_the_true_outline_scores_well_from_any_start(files_of):
    study = files_of("outline").study("target.points=32")
    graphs = load_chunk(files_of("outline").patients(study)[:1], dense=False).graphs
    outputs = graphs.y.roll(5, 1).flatten(1)
    assert study.target.loss(outputs, graphs) < 0.002
    assert study.target.nonconformity(outputs, graphs) < 0.05
    (files,) = study.target.artefacts(outputs, graphs, None)
    assert set(files) == {".labels.png", ".overlay.png", ".outline.csv"}
