import nibabel
import numpy as np
import pytest
import torch
from nibabel import freesurfer

from gnnmed.anatomy import meshes
from gnnmed.anatomy.icosphere import icosphere, icosphere_size
from gnnmed.anatomy.meshes import Mesh
from gnnmed.anatomy.modes import spectral_coordinates
from gnnmed.anatomy.scans import Grid
from gnnmed.errors import InputError
from gnnmed.frames.surface_files import annot, shape_gifti
from gnnmed.models.spherical_unet import rings
from gnnmed.readers.surfaces import read_mesh, read_vertex_labels, read_vertex_values
from scenarios.anatomy import PARCELLATION, PARCELS, write_surfaces
from scenarios.volumes import SEGMENTATION, phantom, save_volume, write_study
from support import Files, real_data


def test_the_icosphere_is_a_closed_nested_hierarchy():
    coarse, fine = icosphere(2), icosphere(3)
    assert len(fine.vertices) == icosphere_size(3) == 642
    assert np.bincount(np.bincount(fine.edges()[0])).tolist() == [0] * 5 + [12, 630]
    assert (np.linalg.det(fine.vertices[fine.faces]) > 0).all()
    assert fine.areas().sum() == pytest.approx(4 * np.pi, rel=0.01)
    np.testing.assert_array_equal(fine.vertices[:162], coarse.vertices)


def test_a_ring_goes_round_its_vertex():
    mesh, ring = icosphere(2), rings(2)[12:]
    edges = set(map(tuple, mesh.edges().T.tolist()))
    following = np.roll(ring[:, 1:], -1, axis=1)
    assert set(zip(ring[:, 1:].flat, following.flat, strict=True)) <= edges
    assert (np.linalg.det(mesh.vertices[ring[:, :3]]) > 0).all()


def test_spectral_coordinates_ignore_order_size_and_resolution():
    def egg(level):
        vertices, faces = icosphere(level)
        return Mesh(vertices * [30, 70, 50] * (1 + 0.2 * vertices[:, 1:2]), faces)

    mesh = egg(3)
    expected = spectral_coordinates(mesh)
    order = np.random.default_rng(0).permutation(len(expected))
    shuffled = Mesh(3 * mesh.vertices[order] + 9, order.argsort()[mesh.faces])
    np.testing.assert_allclose(spectral_coordinates(shuffled), expected[order], atol=1e-3)
    np.testing.assert_allclose(spectral_coordinates(egg(5))[:642], expected, atol=0.3)
    littered = Mesh(
        np.vstack([mesh.vertices, np.eye(3), [0, 0, 0]]), np.vstack([mesh.faces, [642, 643, 644]])
    )
    np.testing.assert_allclose(spectral_coordinates(littered)[:642], expected, atol=1e-3)


def test_a_mask_is_meshed_in_world_coordinates():
    grid = Grid(
        (30, 30, 15), np.array([[-1, 0, 0, 50], [0, 1, 0, 0], [0, 0, 2, 0], [0, 0, 0, 1.0]])
    )
    places = grid.world(np.moveaxis(np.indices(grid.shape), 0, -1))
    mesh = meshes.mesh_of_mask(np.linalg.norm(places - [36, 14, 14], axis=-1) < 10, grid)
    spokes = mesh.vertices - [36, 14, 14]
    np.testing.assert_allclose(np.linalg.norm(spokes, axis=1), 10, atol=1.1)
    assert (mesh.normals() * meshes.unit(spokes)).sum(1).mean() > 0.9


def test_a_study_on_masks(tmp_path):
    save_volume(tmp_path / "p0.nii", phantom(0, (16, 16, 16))[1])
    files = {"surface": "{id}.nii", "labels": "{id}.nii"}
    write_study(tmp_path, SEGMENTATION, 'kind = "surface"', files, patients=1)
    (graph,) = Files(tmp_path).patients(Files(tmp_path).study())[0].graphs()
    assert (graph.y[graph.pos[:, 0] < 6, 1] == 1).all() and graph.y[:, 2].any()
    assert ".surf.gii" in graph.frame.files(graph.frame.decode(graph.y), ["a", "b", "c"])


@pytest.mark.parametrize("graph", ["", "icosphere = 4"])
def test_labels_go_back_as_gifti_and_annot(graph, tmp_path):
    write_surfaces(tmp_path, PARCELLATION, graph, level=2)
    (case,) = Files(tmp_path).patients(Files(tmp_path).study())[0].graphs()
    for suffix, content in case.frame.files(case.frame.decode(case.y), PARCELS).items():
        (tmp_path / f"out{suffix}").write_bytes(content)
    truth = nibabel.load(tmp_path / "label.gii").agg_data()
    written = nibabel.load(tmp_path / "out.label.gii")
    np.testing.assert_array_equal(written.agg_data(), truth)
    assert list(written.labeltable.get_labels_as_dict().values()) == PARCELS
    labels, _, names = freesurfer.read_annot(tmp_path / "out.annot")
    assert (labels == truth).all() and [name.decode() for name in names] == PARCELS


def test_every_class_keeps_its_own_colour_in_an_annot(tmp_path):
    (tmp_path / "a.annot").write_bytes(annot(np.arange(256), [f"c{at}" for at in range(256)]))
    assert freesurfer.read_annot(tmp_path / "a.annot")[0].tolist() == list(range(256))


def test_freesurfer_files_give_the_same_graph(tmp_path):
    write_surfaces(tmp_path, PARCELLATION)
    files = Files(tmp_path)
    expected = files.patients(study := files.study())[0].graphs()[0]
    freesurfer.write_geometry(tmp_path / "p0.white", *read_mesh(tmp_path / "p0.surf.gii"))
    freesurfer.write_morph_data(
        tmp_path / "p0.thick", read_vertex_values(tmp_path / "p0.shape.gii", 42)
    )
    (tmp_path / "p0.annot").write_bytes(annot(2 - expected.y.argmax(1).numpy(), PARCELS[::-1]))
    named = {"surface": "{id}.white", "thickness": "{id}.thick", "labels": "{id}.annot"}
    write_study(tmp_path, PARCELLATION, "", named, patients=1)
    found = files.patients(study)[0].graphs()[0]
    torch.testing.assert_close((found.x, found.y), (expected.x, expected.y))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("p0.surf.gii", b"<GIFTI", "cannot be read as a surface"),
        ("p0.surf.gii", shape_gifti(np.ones(42)), "no triangles"),
        ("p0.shape.gii", shape_gifti(np.ones(41)), "has 41 values"),
        ("p0.label.gii", shape_gifti(np.linspace(0, 1, 42)), "whole numbers"),
    ],
    ids=["cut", "values for a surface", "other subject", "values for labels"],
)
def test_bad_files_are_named(name, content, words, tmp_path):
    write_surfaces(tmp_path, PARCELLATION)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{words}"):
        Files(tmp_path).patients(Files(tmp_path).study())


def test_the_template_reads():
    folder = real_data("cortex")
    mesh = read_mesh(folder / "white_left.gii.gz")
    codes, names = read_vertex_labels(folder / "atlas-desikankilliany-lh.label.gii.gz", 10_242)
    front = spectral_coordinates(mesh)[:, 1]
    assert front[codes == names.index("frontalpole")].min() > 1
    assert front[codes == names.index("lateraloccipital")].max() < -1
