import os
import zipfile
from datetime import datetime

import openpyxl
import pandas as pd
import pytest

from rescind.backends import limits
from rescind.backends.sources import read_source
from rescind.domain.errors import InputError


@pytest.mark.parametrize("name", ["t.jsonl", "t.json"])
def test_json_lines(save, name):
    text = '{" id": 7, "x": 1, "c": "a\u2028b"}\r\n\n{"id": "007", "x": 2.5, "c": ["d"], "n": 123456789012345678901}\n'
    source = read_source(save(name, text))
    assert source.table.to_pydict() == {
        "id": ["7", "007"],
        "x": [1.0, 2.5],
        "c": [["a\u2028b"], ["d"]],
        "n": [None, "123456789012345678901"],
    }
    assert list(source.places) == ["line 1", "line 3"]


def test_json_array(save):
    source = read_source(save("t.json", [{"id": 1}, {"id": 2, "x": True}]))
    assert source.table.to_pydict() == {"id": [1, 2], "x": [None, True]}
    assert source.places[1] == "record 2"


@pytest.mark.parametrize(
    ("index", "ids"),
    [(pd.Index([5, 3, 9]), {}), (pd.RangeIndex(4, 7, name="id"), {"id": [4, 5, 6]}), (None, {})],
)
def test_parquet_keeps_only_a_named_index(tmp_path, index, ids):
    pd.DataFrame({" x ": [1, 2, 3]}, index=index).to_parquet(tmp_path / "t.parquet")
    assert read_source(tmp_path / "t.parquet").table.to_pydict() == {"x": [1, 2, 3], **ids}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", '{"a": 1}\n\n{"a": }\n', "line 3 is not valid JSON"),
        ("t.jsonl", '{"a": 1}\n[1]\n', "line 2 is not an object"),
        ("t.jsonl", '{"a": 1}\n{"a": [1]}\n', "line 2: column 'a' mixes"),
        ("t.jsonl", '{"a": 1, "a": 2}\n', "same key twice"),
        ("t.jsonl", '{"a": "\\ud83d"}\n', "half of"),
        ("t.json", '{"a": 1}', "not a list of records"),
        ("t.json", "[]", "no records"),
        ("t.parquet", "PAR1 cut short", "damaged"),
        ("t.parquet", "", "is empty"),
        ("t.xlsx", "id,x", "not an Excel workbook"),
        ("t.xls", "x", r"Save it as one of: .*\.xlsx"),
    ],
)
def test_bad_files(save, name, content, message):
    with pytest.raises(InputError, match=message):
        read_source(save(name, content))


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="no file or folder"):
        read_source(tmp_path / "t.csv")


@pytest.mark.parametrize(("name", "limit"), [("t.csv", limits.MAX_TEXT_BYTES), ("t.pq", limits.MAX_UNPACKED_BYTES)])
def test_a_file_past_the_limit_is_refused(save, name, limit):
    path = save(name)
    os.truncate(path, limit + 1)
    with pytest.raises(InputError, match="the limit is"):
        read_source(path)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.worksheets[1]["A4"].number_format = "000"
    book.save(path / "t.xlsx")
    return path / "t.xlsx"


def test_workbook_cells_read_as_they_are_shown(tmp_path):
    rows = [["Patients"], [], ["id", "x", "seen"], [7, 1.5, datetime(2024, 3, 1)], [], ["NA", True]]
    source = read_source(workbook(tmp_path, data=rows, notes=[["Read me"], ["first"]]))
    assert source.table.to_pydict() == {"id": ["007", "NA"], "x": ["1.5", "True"], "seen": ["2024-03-01", None]}
    assert list(source.places) == ["row 4", "row 6"]


def test_expected_names_choose_the_sheet(tmp_path):
    path = workbook(tmp_path, codes=[["a", "b"], [1, 2]], data=[["id", "b"], [3, 4]])
    assert read_source(path, ["id"]).table["id"].to_pylist() == ["3"]
    with pytest.raises(InputError, match="'codes', 'data' could each"):
        read_source(path)


@pytest.mark.parametrize(("value", "message"), [("=1+1", "B2 holds a formula"), (10**17, "B2 .* Excel rounds")])
def test_workbook_values_that_are_lost(tmp_path, value, message):
    with pytest.raises(InputError, match=message):
        read_source(workbook(tmp_path, data=[["id", "x"], [1, value]]))


def test_a_workbook_that_the_library_cannot_parse_is_named(tmp_path):
    path = workbook(tmp_path, data=[["id", "x"], [1, 2]])
    with zipfile.ZipFile(path) as sound, zipfile.ZipFile(tmp_path / "odd.xlsx", "w") as odd:
        for name in sound.namelist():
            odd.writestr(name, sound.read(name).replace(b"<workbookView ", b'<workbookView odd="1" '))
    with pytest.raises(InputError, match="Save it again"):
        read_source(tmp_path / "odd.xlsx")


CLUTTER = ("cat/.a.png", "cat/Thumbs.db", "__MACOSX/cat/a.png", ".cache/b.png", "notes.txt")


@pytest.mark.parametrize(
    ("images", "columns"),
    [
        (["cat/a.JPG", "train/day/b.png"], {"label": ["cat", "train"]}),
        (["pets/cat/a.png", "pets/dog/b.png"], {"label": ["cat", "dog"]}),
        (["a.png", "cat/b.png"], {"label": [None, "cat"]}),
        (["a.png", "b.png"], {}),
        (
            ["Test/a/1.png", "train/b/1.png", "val/a/1.png"],
            {"label": list("aba"), "split": ["test", "train", "public"]},
        ),
    ],
)
def test_folders(save, tmp_path, images, columns):
    for name in (*images, *CLUTTER):
        save(name)
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    source = read_source(tmp_path)
    assert source.table.to_pydict() == {"id": images, "image": images, **columns}
    assert source.folder == tmp_path


def test_single_image(save):
    assert read_source(save("a.png")).table.to_pydict() == {"id": ["a.png"], "image": ["a.png"]}


@pytest.mark.parametrize(
    ("names", "message"),
    [(CLUTTER, "no images"), (("train/a/1.png", "test/a/1.png", "x/a/1.png"), "beside its splits")],
)
def test_bad_folders(save, tmp_path, names, message):
    for name in names:
        save(name)
    with pytest.raises(InputError, match=message):
        read_source(tmp_path)
