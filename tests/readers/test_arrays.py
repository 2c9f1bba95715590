import gzip

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

from gnnmed.errors import InputError
from gnnmed.readers import lines
from gnnmed.readers.arrays import read_matrix
from support import real_data

VALUES = [[1.5, -2.25, 3], [0.5, 4, -6.125], [7, 8.5, 9], [-1, 0, 2e-3]]
CLEAN = "1.5 -2.25 3\n0.5 4 -6.125\n7 8.5 9\n-1 0 2e-3\n"
COMMAS = CLEAN.replace(" ", ",")
FRAME = pd.DataFrame(VALUES)
NAMED = pd.DataFrame(VALUES, columns=["a", "b b", "c"])

SAVED = {
    "spaces": (CLEAN, ()),
    "aligned": ("  " + CLEAN.replace(" ", "   "), ()),
    "commas": (COMMAS, ()),
    "commas and spaces": (CLEAN.replace(" ", ", "), ()),
    "tabs that trail": (CLEAN.replace(" ", "\t").replace("\n", "\t\n"), ()),
    "decimal commas": (CLEAN.replace(" ", ";").replace(".", ","), ()),
    "decimal commas and spaces": (CLEAN.replace(".", ","), ()),
    "windows": ("\ufeff" + COMMAS.replace("\n", "\r\n,,\r\n"), ()),
    "quoted": ("\n".join(",".join(f'"{v}"' for v in row) for row in VALUES), ()),
    "true minus": (CLEAN.replace(" -", " \N{MINUS SIGN}"), ()),
    "full width": (CLEAN.replace("8.5", "８．５").replace(" 9", "\u00a09"), ()),
    "title": ("Exported 2021,,\n\na,b,c\n" + COMMAS, ("a", "b", "c")),
    "title alone": ("Report,,\n" + COMMAS, ()),
    "units": ("a,b,c,\nmV,mV,mV,\n" + COMMAS.replace("\n", ",\n"), ("a", "b", "c")),
    "afni": ("#1\t#2\t#5\n" + CLEAN.replace(" ", "\t"), ("1", "2", "5")),
    "numpy header": ("# a b c\n" + CLEAN, ("a", "b", "c")),
    "pandas": (FRAME.to_csv(), ("0", "1", "2")),
    "pandas, no index": (FRAME.to_csv(index=False), ("0", "1", "2")),
    "named": (NAMED.to_csv(sep="\t"), ("a", "b b", "c")),
    "r": (NAMED.to_csv(index_label=False), ("a", "b b", "c")),
    "remarks": (NAMED.assign(note="seen, fine").to_csv(sep="\t", index=False), ("a", "b b", "c")),
    "row names": (NAMED.set_axis(list("wxyz")).to_csv(), ("a", "b b", "c")),
}


@pytest.mark.parametrize("habit", SAVED)
def test_text_as_people_save_it(habit, tmp_path):
    text, names = SAVED[habit]
    (tmp_path / "m.txt").write_bytes(text.encode())
    found = read_matrix(tmp_path / "m.txt")
    assert found.values.tolist() == VALUES
    assert found.names == names


@pytest.mark.parametrize("style", ["%.18e", "%.6f", "%g", "%d", "%+9.3f"])
def test_every_digit_is_read_as_numpy_reads_it(style, tmp_path):
    random = np.random.default_rng(0)
    values = random.normal(size=(40, 30)) * 10.0 ** random.integers(-15, 15, (40, 30))
    np.savetxt(tmp_path / "m.txt", values, style)
    found = read_matrix(tmp_path / "m.txt").values
    np.testing.assert_array_equal(found, np.loadtxt(tmp_path / "m.txt"))


def test_gaps_are_not_numbers_and_move_nothing(tmp_path):
    (tmp_path / "m.tsv").write_text("a\tb\tc\nn/a\t1\t2\n3\t\t4\n5\t6\t\n")
    expected = [[np.nan, 1, 2], [3, np.nan, 4], [5, 6, np.nan]]
    np.testing.assert_array_equal(read_matrix(tmp_path / "m.tsv").values, expected)


def test_binary_formats(tmp_path):
    values = np.array(VALUES)
    np.save(tmp_path / "m.npy", np.asfortranarray(values))
    np.savez(tmp_path / "m.npz", series=values, tr=2.0)
    scipy.io.savemat(tmp_path / "m.mat", {"series": values, "tr": 2.0, "about": "rest"})
    (tmp_path / "m.txt.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["series"] = values.T
    with (tmp_path / "new.mat").open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    for path in tmp_path.iterdir():
        assert read_matrix(path).values.tolist() == VALUES, path
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        with pytest.raises(InputError, match=path.name):
            read_matrix(path)


def test_several_arrays_need_a_name(tmp_path):
    scipy.io.savemat(tmp_path / "m.mat", {"left": np.eye(2), "right": np.ones((2, 2))})
    with pytest.raises(InputError, match='variable = "left"'):
        read_matrix(tmp_path / "m.mat")
    assert read_matrix(tmp_path / "m.mat", "right").values.sum() == 4


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "m.npy", np.array([{"a": 1}, None]))
    with pytest.raises(InputError, match="cannot be read"):
        read_matrix(tmp_path / "m.npy")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1 2", "line 5: The line has 2 values"),
        (CLEAN.replace("8.5", "oops"), 'line 3, column 2: "oops" is not a number'),
        (CLEAN.replace("8.5", "8#5"), 'line 3, column 2: "8#5" is not a number'),
        (CLEAN.replace("0.5", "#DIV/0!"), 'line 2, column 1: "#DIV/0!" is not a number'),
        (CLEAN.replace("1.5", "ca1.5"), 'line 1, column 1: "ca1.5" is not a number'),
        ("1.5mV,2,3\n2.5mV,3,4\n", 'line 1, column 1: "1.5mV" is not a number'),
        ("1,234;2,345\n3,456;4,567\n", "may group thousands"),
        (CLEAN.replace("8.5", "[8.5]"), r'line 3, column 2: "\[8.5\]" is not a number'),
        (CLEAN.replace("8.5", "true"), 'line 3, column 2: "true" is not a number'),
        (CLEAN + "1 2\n3 4 5 6", "line 1: The line has 3 values"),
        ("a b c\n#DIV/0! 1 n/a\n" + CLEAN, 'line 2, column 1: "#DIV/0!" is not a number'),
        ("a,b,c\nabout 1,2.5,\n" + COMMAS, 'line 2, column 1: "about 1" is not a number'),
        (CLEAN.replace("8.5", "10²"), 'line 3, column 2: "10²" is not a number'),
        ("a b c\n", "no rows of numbers"),
        ("", "no rows of numbers"),
    ],
)
def test_faults_are_placed(text, message, tmp_path):
    (tmp_path / "m.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_matrix(tmp_path / "m.txt")


def test_the_limit_holds_after_unzipping(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MOST_BYTES", 1000)
    (tmp_path / "m.txt.gz").write_bytes(gzip.compress(CLEAN.encode() * 100))
    with pytest.raises(InputError, match="limit"):
        read_matrix(tmp_path / "m.txt.gz")


def test_abide_as_published_and_as_found_cut_short():
    for path in (real_data("abide") / "as_published").iterdir():
        np.testing.assert_array_equal(read_matrix(path).values, np.loadtxt(path))
    with pytest.raises(InputError, match="others have 116"):
        read_matrix(next((real_data("abide") / "truncated").iterdir()))


@pytest.mark.parametrize("title", ["TR,2.0,\na,b,c", "Rate,256.0,Hz\na,b,c"])
def test_a_title_that_holds_a_number_is_no_spoilt_row(title, tmp_path):
    (file := tmp_path / "series.csv").write_text(f"{title}\n0.5,1.5,2\n2.5,0.5,1\n1.5,3.5,0\n")
    assert read_matrix(file).values.tolist() == [[0.5, 1.5, 2], [2.5, 0.5, 1], [1.5, 3.5, 0]]
