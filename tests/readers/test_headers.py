"""What nibabel and pydicom leave to their callers."""

import gzip

import nibabel
import numpy as np
import pytest
from nibabel import freesurfer
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, UltrasoundImageStorage

from building_support import builder, features, record_of
from gnnmed.anatomy.icosphere import icosphere
from gnnmed.errors import InputError
from gnnmed.readers.atlas import read_atlas, region_series
from gnnmed.readers.scans import read_label_map, read_scan, scan_files
from gnnmed.readers.surfaces import read_vertex_labels
from gnnmed.records.notes import collected_notes

AFFINE = np.diag([3.0, 3, 3, 1])
LABELS = np.arange(1, 4, dtype=np.int16).repeat(2)[:, None, None] * np.ones((6, 6, 6), np.int16)
SCAN = np.random.default_rng(0).normal(500, 20, (6, 6, 6, 9)).astype(np.float32)
MEANS = SCAN.reshape(3, -1, 9).mean(1).T


def save(path, values, affine=AFFINE, **fields):
    image = nibabel.Nifti1Image(values, affine)
    for name, value in fields.items():
        image.header[name] = value
    nibabel.save(image, path)
    return path


@pytest.fixture
def atlas(tmp_path):
    return read_atlas(save(tmp_path / "atlas.nii", LABELS))


def written(form):
    image = nibabel.Nifti1Image(SCAN, AFFINE)
    content = bytearray(image.to_bytes())
    if form == "nifti2":
        content = nibabel.Nifti2Image(SCAN, AFFINE).to_bytes()
    elif form == "big-endian and scaled":
        header = nibabel.Nifti1Header(endianness=">")
        content = nibabel.Nifti1Image(SCAN, AFFINE, header, dtype=np.int16).to_bytes()
    elif form == "extension":
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension(6, b"x" * 999))
        content = image.to_bytes()
    elif form == "no offset":
        content[108:112] = bytes(4)
    elif form == "no slope":
        content[112:120] = np.float32([0, 5]).tobytes()
    elif form == "metres":
        image = nibabel.Nifti1Image(SCAN, np.diag([0.003, 0.003, 0.003, 1]))
        image.header.set_xyzt_units("meter")
        content = image.to_bytes()
    return b"".join(gzip.compress(content[at : at + 3000]) for at in range(0, len(content), 3000))


@pytest.mark.parametrize(
    "form", ["nifti2", "big-endian and scaled", "extension", "no offset", "no slope", "metres"]
)
def test_every_way_to_store_a_scan_reads_alike(form, atlas, tmp_path):
    (path := tmp_path / "scan.nii.gz").write_bytes(written(form))
    np.testing.assert_allclose(region_series(path, atlas), MEANS, atol=0.01)
    scan = read_scan(path, 3)
    np.testing.assert_allclose(scan.values, np.moveaxis(SCAN, 3, 0), atol=0.01)
    np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-6)


@pytest.mark.parametrize("name", ["a.mgz", "a.mgh", "a.img", "a.nii.bz2"])
def test_other_containers(name, tmp_path):
    nibabel.save(nibabel.Nifti1Image(SCAN[..., 0], AFFINE), tmp_path / name)
    np.testing.assert_array_equal(read_scan(tmp_path / name, 3).values[0], SCAN[..., 0])
    assert scan_files(tmp_path / name) == sorted(tmp_path.iterdir())


@pytest.mark.parametrize("padding", [0, 50_000])
def test_a_changed_voxel_fails_the_checksum(padding, atlas, tmp_path):
    content = nibabel.Nifti1Image(SCAN, AFFINE).to_bytes() + bytes(padding)
    packed = bytearray(gzip.compress(content, 0))
    packed[5000] ^= 1
    (path := tmp_path / "scan.nii.gz").write_bytes(packed)
    for read in (lambda: read_scan(path, 3), lambda: region_series(path, atlas)):
        with pytest.raises(InputError, match="cannot be read"):
            read()


def test_units_that_mean_nothing_are_passed_over(atlas, tmp_path):
    graph = builder("connectome", regions=3, atlas=str(tmp_path / "atlas.nii"))
    odd = features(graph, save(tmp_path / "ODD.NII", SCAN, xyzt_units=255))
    assert odd.equal(features(graph, save(tmp_path / "plain.nii", SCAN)))


def test_left_and_right_are_never_guessed_in_silence(tmp_path):
    mirrored = nibabel.Nifti1Image(LABELS, AFFINE)
    mirrored.set_qform(np.diag([-3.0, 3, 3, 1]), "scanner")
    nibabel.save(mirrored, tmp_path / "mirrored.nii")
    for path in (tmp_path / "mirrored.nii", save(tmp_path / "nowhere.nii", LABELS, None)):
        with pytest.raises(InputError, match="left and right"):
            read_atlas(path)
        with collected_notes() as notes:
            read_scan(path, 3)
        assert "left and right" in str(notes[0])
    with pytest.raises(InputError, match="no size"):
        read_atlas(save(tmp_path / "flat.nii", LABELS, None, sform_code=1))


def test_an_atlas_reaches_to_the_faces_of_its_outer_voxels(atlas, tmp_path):
    shifted = nibabel.affines.from_matvec(3 * np.eye(3), [-1, 1, 0])
    found = region_series(save(tmp_path / "scan.nii", SCAN, shifted), atlas)
    np.testing.assert_allclose(found, MEANS, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_labels_that_were_saved_with_a_scale_are_whole(dtype, tmp_path):
    labels = np.arange(216.0).reshape(6, 6, 6) % 8
    nibabel.save(nibabel.Nifti1Image(labels, AFFINE, dtype=dtype), path := tmp_path / "a.nii")
    codes, names = read_label_map(path, read_scan(path, 3).grid)
    assert (codes == labels).all() and names == list("01234567")


def test_a_freesurfer_surface_meets_its_label_volume(tmp_path):
    vertices, faces = icosphere(2)
    centre = np.array([20.0, -30, 10])
    labels = np.ones((12, 12, 12), np.int16)
    labels[6:] = 2
    affine = nibabel.affines.from_matvec(2 * np.eye(3), centre - 11)
    files = {"surface": tmp_path / "lh.white", "labels": save(tmp_path / "a.nii", labels, affine)}
    volume = {"head": [2, 0, 20], "valid": "1  # volume info valid", "filename": "orig.mgz"}
    volume |= {"volume": [256] * 3, "voxelsize": [1] * 3, "cras": centre}
    volume |= {"xras": [-1, 0, 0], "yras": [0, 0, -1], "zras": [0, 1, 0]}
    graph = builder("surface", spectral=False)
    freesurfer.write_geometry(files["surface"], 9 * vertices, faces, volume_info=volume)
    truth = graph.build(record_of(graph, files))[0].frame.truth.numpy()
    clear = np.abs(vertices[:, 0]) > 0.01
    assert (truth == (vertices[:, 0] > 0))[clear].all()
    freesurfer.write_geometry(files["surface"], 9 * vertices, faces)
    with pytest.raises(InputError, match="mm from the nearest labelled voxel"):
        graph.build(record_of(graph, files))


@pytest.mark.parametrize("first", [0, 25])
def test_an_annot_with_gaps_in_its_table_and_a_stray_colour(first, tmp_path):
    def words(*numbers):
        return np.array(numbers, ">i4").tobytes()

    table = {0: (b"unknown\0", first), 1: (b"cuneus\0", 40), 4: (b"insula\0", 90)}
    content = words(4, 0, 90, 1, 40, 2, 60, 3, 0, 1, -2, 5, 2) + b"-\0" + words(len(table))
    for index, (name, red) in table.items():
        content += words(index, len(name)) + name + words(red, 0, 0, 0)
    (tmp_path / "lh.annot").write_bytes(content)
    codes, names = read_vertex_labels(tmp_path / "lh.annot", 4)
    assert [names[code] for code in codes] == ["insula", "cuneus", "0", "0"]


def test_a_dicom_palette_gives_colours_and_not_indices(tmp_path):
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    data.SOPClassUID = UltrasoundImageStorage
    data.set_pixel_data(np.uint8([[0, 1], [2, 3]]), "PALETTE COLOR", 8)
    for colour in ("Red", "Green", "Blue"):
        data.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [4, 0, 16])
        data.add_new(
            f"{colour}PaletteColorLookupTableData", "OW", np.uint16([9, 2, 7, 0]).tobytes()
        )
    data.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert read_scan(tmp_path / "a.dcm", 2).values.tolist() == [[[9, 2], [7, 0]]] * 3
