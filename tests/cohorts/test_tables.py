"""Tables as people save them read like a clean one, or are refused with the cause."""

import zipfile

import openpyxl
import pytest

from gnnmed.errors import InputError
from gnnmed.readers import tables
from gnnmed.readers.tables import Saved, read_table

WANTED = ["id", "weight", "note"]
CLEAN = 'id,weight,note\n007,1250.5,"seen, twice"\n012,-3.25,Müller\n'
EXPECTED = [["007", "1250.5", "seen, twice"], ["012", "-3.25", "Müller"]]
SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "german": "sep=;\nid;weight;note\n007;1.250,5;seen, twice\n012;-3,25;Müller",
    "french": "id\tweight\tnote\n007\t1\u202f250,5\tseen, twice\n012\t\u22123,25\tMüller",
    "thousands": CLEAN.replace("1250.5", '"1,250.5"'),
    "spaces": ' ID,Weight\u00a0,NOTE\n007 ,1250.5, "seen, twice"\n\n,,\n012,-3.25,Mu\u0308ller\n ',
    "title": f"Patients, 2024\nExported:,today,by us\n\n{CLEAN}",
    "padded": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "header again": CLEAN.replace("012", "id,weight,note\n012"),
}


def read(path, **saved):
    table = read_table(path, Saved(**saved), WANTED)
    for row in table.rows:
        for doubt in row.doubts.values():
            raise doubt
    return [[row.cells[name] for name in WANTED] for row in table.rows]


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return tmp_path / "t.csv"


@pytest.mark.parametrize("name", SAVED)
def test_text_reads_like_the_clean_file(name, tmp_path):
    assert read(written(tmp_path, SAVED[name])) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("1250.5", '"1,250"'), r"row 2: .* may mean 1250 or 1\.250"),
        ("id;weight;note\n1;2.500;a\n2;80;b", r"row 2: .* may mean 2\.500 or 2500"),
        (CLEAN.replace("1250.5", "1250,5"), "row 2: The row has 4 cells"),
        (CLEAN[:-8], "row 3: The row has 2 cells"),
        (CLEAN.replace('twice"', "twice"), "row 2: .* quotation mark is not closed"),
        (CLEAN + "Total,1247.25,", "row 4: .* summary"),
        (CLEAN.replace("note", "Weight").replace("weight", "WEIGHT"), "Two columns are called"),
        ("id,weight,note\n", "no rows"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_refused(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(written(tmp_path, text))


@pytest.mark.parametrize(("decimal", "value"), [(".", "2.500"), (",", "2500")])
def test_the_cohort_file_settles_a_decimal_mark(decimal, value, tmp_path):
    assert read(written(tmp_path, "id;weight;note\n1;2.500;a"), decimal=decimal)[0][1] == value


def test_an_encoding_is_named_and_never_guessed(tmp_path):
    path = written(tmp_path, CLEAN, "cp1252")
    with pytest.raises(InputError, match="not UTF-8"):
        read(path)
    assert read(path, encoding="cp1252") == EXPECTED


def test_a_workbook_reads_as_it_looks(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    page = book.create_sheet("Data")
    for row in [["Patients"], [], WANTED, [7, 1.234, "both"], ["012", 80]]:
        page.append(row)
    page["A4"].number_format = "000"
    page.merge_cells("A1:C1")
    page.merge_cells("C4:C5")
    book.save(path := tmp_path / "t.xlsx")
    assert read(path) == [["007", "1.2340", "both"], ["012", "80", "both"]]

    book.copy_worksheet(page)
    book.save(path)
    with pytest.raises(InputError, match="several sheets: Data, Data Copy"):
        read(path)
    assert len(read(path, sheet="Data Copy")) == 2
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match="not a whole workbook"):
        read(path)


def test_limits_are_checked_before_the_content(tmp_path, monkeypatch):
    with (tmp_path / "t.csv").open("wb") as sparse:
        sparse.truncate(tables.MOST_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 512 MiB"):
        read(tmp_path / "t.csv")
    with pytest.raises(InputError, match="20,000 columns"):
        read(written(tmp_path, "a," * 20_001 + "\n1"))
    monkeypatch.setattr(tables, "MOST_BYTES", 1 << 20)
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("xl/sheet.xml", bytes(2 << 20))
    with pytest.raises(InputError, match="takes 2 MiB"):
        read(tmp_path / "t.xlsx")
