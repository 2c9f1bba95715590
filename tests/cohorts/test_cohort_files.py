"""What a cohort file can describe."""

import numpy as np
import pytest

from gnnmed.cohort import Cohort, CohortFile
from gnnmed.errors import InputError
from gnnmed.options import Options, read_toml, validate
from gnnmed.records.survey import Survey
from gnnmed.splits import Split
from support import real_data


@pytest.fixture
def survey(tmp_path):
    def read(cohort, *columns, files=None, folder=tmp_path):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        path = tmp_path / "cohort.toml"
        path.write_text(cohort)
        options = validate(CohortFile, read_toml(path), file=path)
        loaded = Cohort(path, folder, options, Options())
        return Survey(loaded, columns, needs_files=bool(options.files))

    return read


def rows(found):
    assert not [str(problem) for problem in found.problems]
    return [(record.patient, *record.fields.values()) for record in found.records]


def test_the_folder_is_the_label(survey):
    files = {"ill/a[1].txt": "", "well/b.txt": "", "well/._b.txt": "", "well/notes.md": ""}
    cohort = 'files = "{group}/{id}.txt"\npatient = "id"\ncolumns.group.values = {ill=1, well=0}'
    found = survey(cohort, "group", files=files)
    assert rows(found) == [("a[1]", "1"), ("b", "0")]
    assert all(record.file.is_file() for record in found.records)


def test_several_files_make_one_record(survey):
    files = dict.fromkeys(["I_01L.jpg", "I_01L_m.png", "I_01R.jpg", "I_01R_m.png"], "")
    cohort = """patient = "child"
    files = { image = 'I_{child}{eye:[LR]}.jpg', mask = "I_{child}{eye}_m.png" }"""
    found = survey(cohort, "eye", files=files)
    assert rows(found) == [("01", "L"), ("01", "R")]
    assert found.records[1].files["mask"].name == "I_01R_m.png"


def test_a_row_gets_a_record_for_each_file_that_matches(survey):
    files = {"t.csv": "id,age\np1,30\np10,40\np2,50", "p1_1.x": "", "p1_2.x": "", "p10_1.x": ""}
    cohort = "table = 't.csv'\npatient = 'id'\nfiles = '{id}_{visit:[0-9]}.x'"
    found = survey(cohort, "age", "visit", files=files)
    assert rows(found) == [
        ("p1", "30", "1"),
        ("p1", "30", "2"),
        ("p10", "40", "1"),
        ("p2", "50", None),
    ]
    assert found.records[-1].file.name == "p2_*.x"


def test_a_mistyped_column_in_a_pattern_captures_nothing(survey):
    with pytest.raises(InputError, match=r'no column "idd". Did you mean "id"'):
        survey(
            "table='t.csv'\npatient='id'\nfiles='{idd}.x'", files={"t.csv": "id,a\n1,2", "1.x": ""}
        )


def test_tables_without_headers_or_ids(survey):
    files = {"at.north.data": "63.0,0\n50,200\n50,200\n", "at.south.data": "?,180\n"}
    cohort = """table = "at.{place}.data"
    header = ["age", "chol"]
    patient = "#"
    site = "place"
    missing = ["?"]
    columns.chol.missing = [0]"""
    found = survey(cohort, "age", "chol", files=files)
    assert [row[1:] for row in rows(found)] == [("63.0", None), *[("50", "200")] * 2, (None, "180")]
    assert [record.site for record in found.records] == ["north"] * 3 + ["south"]
    assert len({record.patient for record in found.records}) == 4


def test_saved_row_numbers_do_not_say_who_a_row_is(survey):
    def who(table):
        found = survey("table='t.csv'\npatient='#'", "age", files={"t.csv": table})
        return found.records[-1].patient.rpartition("#")[2]

    assert who(",Unnamed: 0,age\n0,0,30\n1,1,40") == who(",Unnamed: 0,age\n0,0,40")


def test_without_ids_a_rows_files_are_still_one_patient(survey):
    files = {"t.csv": "scan,age\na,30", "a_1.x": "", "a_2.x": ""}
    found = survey("table='t.csv'\npatient='#'\nfiles='{scan}_{visit:.}.x'", files=files)
    assert len(rows(found)) == 2
    assert len(set(rows(found))) == 1


def test_rules_for_a_column_hold_whatever_its_letter_case(survey):
    cohort = "table='t.csv'\npatient='id'\ncolumns.Weight.times=1000"
    assert rows(survey(cohort, "weight", files={"t.csv": "id,weight\n1,2"})) == [("1", "2000")]


def test_without_ids_a_patients_part_does_not_depend_on_the_rows_above(survey):
    lines = [f"{age},1" for age in [*range(40), *range(10)]]

    def parts(lines):
        text = "\n".join(["age,sex", *lines])
        found = survey("table='t.csv'\npatient='#'", "age", files={"t.csv": text})
        return [Split().part(record.patient) for record in found.records]

    assert parts(lines[:20] + lines[21:]) == parts(lines)[:20] + parts(lines)[21:]
    assert len(set(parts(lines))) == 3


def test_without_ids_rows_with_the_same_values_in_other_columns_are_not_twins(survey):
    lines = [",".join("1" if at == own else "0" for at in range(9)) for own in range(9)]

    def parts(lines):
        text = "\n".join([",".join("abcdefghi"), *lines])
        found = survey("table='t.csv'\npatient='#'", "a", files={"t.csv": text})
        return [Split(test=0.5).part(record.patient) for record in found.records]

    assert parts(lines[1:]) == parts(lines)[1:]


def test_joins_cuts_and_code_books(survey):
    files = {
        "a.csv": "id,codes,kg\n1,\"{'A': 1, 'B': 0, 'R': 0}\",2\n2,{'R': 0},\n3,{'C': 1},4",
        "b.csv": "Person;fold\n2.0;test_5\n1.0;train_3\n3;train_3",
        "book.csv": ",group\nA,x\nB,y\nC,x\nR,",
    }
    cohort = """table = "a.csv"
    join = [{ table = "b.csv", on = "id", key = "person" }]
    patient = "p{id}"
    site = "region"
    absent = ["age"]
    [columns]
    region = { from = "fold", cut = '_(.)$' }
    grams = { from = "kg", times = 1000 }
    groups = { from = "codes", cut = "'(.)'", lookup = { table = "book.csv", column = "group" } }"""
    found = survey(cohort, "groups", "grams", "age", files=files)
    assert rows(found) == [
        ("p1", "x|y", "2000", None),
        ("p2", None, None, None),
        ("p3", "x", "4000", None),
    ]
    assert [record.site for record in found.records] == ["3", "5", "3"]


def test_a_join_refuses_two_rows_for_one_id(survey):
    files = {"a.csv": "id,x\n1,1", "b.csv": "id,age\n1,30\n1,31"}
    with pytest.raises(InputError, match=r"b.csv, row 3: .* also in row 2"):
        survey("table='a.csv'\npatient='id'\njoin=[{table='b.csv', on='id'}]", "age", files=files)


def test_a_bad_value_in_a_joined_table_is_placed_there(survey):
    files = {"a.csv": "id,x\n1,1\n2,?", "b.csv": "id,age,sex\n2,30,f\n\n1,old,?"}
    cohort = "table='a.csv'\npatient='id'\njoin=[{table='b.csv', on='id'}]\n"
    found = survey(cohort + "columns.sex.values={f='female'}", "age", "sex", "x", files=files)
    assert [(fault.file.name, fault.place) for fault in found.problems] == [("b.csv", "row 4")]
    with pytest.raises(InputError, match=r'b.csv, row 4: age is "old"'):
        found.records[0].number("age")
    with pytest.raises(InputError, match=r'a.csv, row 3: x is "\?"'):
        found.records[1].number("x")


def test_an_archive_of_many_images(survey, tmp_path):
    images = np.arange(12).reshape(3, 2, 2)
    arrays = {"a_x": images[:2], "a_y": [[1], [0]], "b_x": images[2:], "b_y": [[1]]}
    np.savez(tmp_path / "all.npz", **arrays)
    cohort = "table='all.npz/{part}_y'\nheader=['label']\nfiles='all.npz/{part}_x'\npatient='#'"
    found = survey(cohort, "label")
    assert [label for _, label in rows(found)] == ["1", "0", "1"]
    assert np.array_equal([record.item("main") for record in found.records], images)
    assert found.records[0].file == tmp_path / "all.npz"


def test_ids_that_look_like_numbers_stay_as_they_are(survey):
    files = {"t.csv": "id;kg\n1.001;70,5\n12.345.678;1.080,5"}
    found = survey("table='t.csv'\npatient='id'", "kg", files=files)
    assert rows(found) == [("1.001", "70.5"), ("12.345.678", "1080.5")]


def test_only_keeps_some_rows(survey):
    files = {"t.csv": "id,qc\n1,OK\n2,fail\n3,\n4,ok"}
    found = survey("table='t.csv'\npatient='id'\nonly.qc=['ok']", files=files)
    assert (rows(found), found.left_out["excluded"]) == ([("1",), ("4",)], 2)


@pytest.mark.parametrize("ids", [("007", "7"), ("ab1", "AB1"), ("15", "15.0")])
def test_one_id_in_two_spellings_is_not_two_patients(survey, ids):
    files = {"t.csv": "id,x\n{},1\n{},2".format(*ids)}
    (problem,) = survey("table='t.csv'\npatient='id'", files=files).problems
    assert "differ only in how they are written" in str(problem)
    merged = survey("table='t.csv'\npatient='id'\nmerge={{'{1}'='{0}'}}".format(*ids))
    assert rows(merged) == [ids[:1]] * 2


def test_every_bad_cell_is_listed(survey):
    files = {"t.csv": "id,a,b\n1,x,x\n,1,1\n3,1,z"}
    cohort = "table='t.csv'\npatient='id'\ncolumns={a.values={1='y'}, b.values={1='y'}}"
    problems = survey(cohort, "a", "b", files=files).problems
    assert [problem.place for problem in problems] == ["row 2", "row 2", "row 3", "row 4"]


PUBLIC = {
    "eeg_schizophrenia": ('files = "{group}/{id}.eea"\npatient = "id"', "group", 84, 84),
    "eeg_arithmetic": ('files = "Subject{id}_{task}.edf"\npatient = "id"', "task", 48, 24),
    "sleep": (
        """patient = "id"
        files = { rr = 'slp{id:[0-9]+}{night:[a-z]?}.rr', stages = "slp{id}{night}.an" }""",
        "night", 18, 16,
    ),
    "skeleton": (
        'files = "{form}/m{move}_s{id}_e{take}_angles*.txt.gz"\npatient = "id"',
        "form", 600, 10,
    ),
    "breast_ultrasound": (
        """table = "breastmnist.npz/{part}_labels"
        header = ["label"]
        files = "breastmnist.npz/{part}_images"
        patient = "#" """,
        "label", 780, 780,
    ),
    "ptbxl": (
        """table = "ptbxl_database.csv"
        patient = "patient_id"
        site = "site"
        files = "{filename_lr}.hea"
        [columns.findings]
        from = "scp_codes"
        cut = "'([^']+)'"
        lookup = { table = "scp_statements.csv", column = "diagnostic_class" }""",
        "findings", 500, 466,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", PUBLIC)
def test_public_data_as_it_is_published(survey, name):
    cohort, column, records, patients = PUBLIC[name]
    found = survey(cohort, column, folder=real_data(name))
    assert (len(rows(found)), len({row[0] for row in rows(found)})) == (records, patients)
    assert all(file.is_file() for record in found.records for file in record.files.values())
