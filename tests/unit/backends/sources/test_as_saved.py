"""Files as people really save them give the clean file's result, or a refusal that names the cause."""

import io
import itertools
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
import soundfile

from rescind.algorithms.models.transcription.audio import read_clip
from rescind.backends.sources import Notation, read_source
from rescind.backends.sources.roles import as_records, read_column
from rescind.domain.errors import InputError
from rescind.domain.keywords import keyword_matcher
from rescind.domain.pseudonyms import identity
from rescind.domain.spellings import near_misses
from rescind.tasks.data.doubts import doubts_about
from support.federations import params_with


def records(path):
    return as_records(read_source(path), params_with())


@pytest.mark.parametrize(
    "spellings",
    [
        ["ines@example.org", "INES@Example.Org"],
        ["5120", "5120.0", "5120.000", '="5120"', "'5120"],
        ["0031", '="0031"', "'0031"],
    ],
)
def test_spellings_that_are_always_one_person(spellings):
    assert set(map(identity, spellings)) == {spellings[0]}


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("0031", "31"),
        ("ines", "Ines"),
        ("Inès", "Ines"),
        ("0031", "31,0"),
        ("300000", "3e+05"),
        ("98765432", "9.8765432E7"),
        ("123456789", "123-45-6789"),
        ("+4930123", "4930123"),
        ("<a@example.org>", "a@example.org"),
        ("First Last <A@example.org>", "a@example.org"),
        ('"Last, First" <mailto:a@example.org>;', "a@example.org"),
    ],
)
def test_doubtful_spellings_stay_apart_and_are_pointed_out(typed, stored):
    assert identity(typed) != identity(stored) and near_misses([typed], [stored, "other"])[typed].stored == (stored,)


@pytest.mark.parametrize(
    ("keyword", "found", "missed"),
    [
        ("Ren\u00e9", ["Rene\u0301 waves", "REN\u00c9"], ["Rene waves", "Rene\u0301e"]),
        ("Eva Berg", ["Eva  Berg", "Eva\u00a0Berg", "eva\nberg."], ["Eva Bergman"]),
        ("D'Arcy", ["D’Arcy sails", "d'arcy's boat"], ["Darcy"]),
        ("猫", ["一只猫在睡", "猫 在 睡", "2猫"], ["一只狗"]),
        ("แมว", ["รูปแมวดำ"], ["รูปหมา"]),
        ("İnebolu", ["İnebolu port", "inebolu", "INEBOLU"], ["İnebolulu"]),
        ("cat", ["a cat.", "一只cat在睡"], ["category", "bobcat"]),
    ],
)
def test_keywords_match_however_either_is_normalised(keyword, found, missed):
    for stored in (keyword, keyword.lower()):
        assert list(filter(keyword_matcher([stored]), found + missed)) == found


@pytest.mark.parametrize("cell", ["3e+15", "4.0E+12", "9.8765432E11", "9.876543210987654e+17"])
def test_an_id_in_scientific_notation_is_refused(save, cell):
    with pytest.raises(InputError, match="line 3: column 'id' holds an id that a program has rounded"):
        read_source(save("t.csv", f"id,x\n3e5a,1\n{cell},2\n"), ids=["id"])


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (87654321, "000-00-0000", "087-65-4321"),
        (9, '"K"0000', "K0009"),
        (9, "\\K000", "K009"),
        (31, "0000;@", "0031"),
        (123456, "0000", "123456"),
        (1500, "#,##0", "1500"),
        (15, '00" kg"', "15"),
        ("640_x000D_\n", "General", "640"),
    ],
)
def test_a_workbook_gives_ids_as_they_are_shown(tmp_path, value, number_format, text):
    book = openpyxl.Workbook()
    for row in (["id", "x"], [value, 1]):
        book.active.append(row)
    book.active["A2"].number_format = number_format
    book.save(tmp_path / "t.xlsx")
    assert read_source(tmp_path / "t.xlsx").table["id"].to_pylist() == [text]

    with zipfile.ZipFile(tmp_path / "t.xlsx") as whole, zipfile.ZipFile(tmp_path / "bare.xlsx", "w") as bare:
        for name in whole.namelist():
            no_styles = b'<styleSheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"/>'
            bare.writestr(name, no_styles if name == "xl/styles.xml" else whole.read(name))
    assert read_source(tmp_path / "bare.xlsx").table["id"].to_pylist() == [str(value).partition("_")[0]]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (['"It began to rain', "who is there", 'and so it ended."'], None),
        (['"Wait," he said', "who is there"], None),
        (['"""Wait,"" he said"', "who is there"], ['"Wait," he said', "who is there"]),
        (['"two\nlines"', "who is there"], ["two\nlines", "who is there"]),
    ],
)
def test_a_quote_in_a_tab_separated_file_swallows_no_record(save, written, read):
    text = "speaker\tsentence\tvotes\n" + "".join(f"v{row}\t{cell}\t1\n" for row, cell in enumerate(written))
    assert read_source(save("t.tsv", text)).table["sentence"].to_pylist() == (read or written)


def test_a_folder_of_mp3_clips_is_read(save, tmp_path):
    soundfile.write(clip := io.BytesIO(), np.sin(np.arange(8000) / 5) / 2, 16000, format="MP3")
    save("a.mp3", clip.getvalue())
    assert read_source(tmp_path).table["audio"].to_pylist() == ["a.mp3"]
    assert len(read_clip(clip.getvalue())[0]) == 8000


@pytest.mark.parametrize(
    ("tops", "splits"), [(["training", "testing"], {"train", "test"}), (["train", "dev"], {"train", "public"})]
)
def test_other_names_of_splits_are_no_classes(save, tmp_path, tops, splits):
    for top, label in itertools.product(tops, ("fox", "owl")):
        save(f"{top}/{label}/1.png")
    save(f"{tops[0]}/fox/2.HEIC")
    source = read_source(tmp_path)
    assert (set(source.table["label"].to_pylist()), set(source.table["split"].to_pylist())) == ({"fox", "owl"}, splits)
    assert source.warnings == ["Files in the folder that were not read: 1 (.heic: 1)."]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["north/fox", "north/owl", "south/fox", "south/owl"], "either level may be the classes"),
        (["train/fox/images", "train/owl/images", "val/images", "test/images"], "no labels outside its training split"),
    ],
)
def test_folders_that_are_not_classes_are_refused(save, tmp_path, folders, message):
    for folder in folders:
        save(f"{folder}/1.png")
    with pytest.raises(InputError, match=message):
        read_source(tmp_path)


def test_amounts_are_numbers_and_doubtful_columns_get_a_warning(save):
    rows = ['a,"$2,300",15%,3 400,<2,note one', 'b,"$12,000.50",7.5 %,12 000,4,note two', "c,$9,0%,7,6,note three"]
    source, roles = records(save("t.csv", "label,cost,part,seen,lab,notes\n" + "\n".join(rows)))
    columns = [source.table[f"feature:{name}"].to_pylist() for name in ("cost", "part", "seen")]
    assert columns == [["2300", "12000.50", "9"], ["15", "7.5", "0"], ["3400", "12000", "7"]]
    lab, notes = doubts_about(source.table, roles, params_with())
    assert (
        "'lab' has cells that are not plain numbers" in lab
        and "stored all the same" in notes
        and "data.ignore" in notes
    )


def test_a_model_of_the_first_release_reads_cells_as_it_was_trained_to(save):
    source = read_source(save("t.csv", "x,y\nTRUE,45%\nFalse,5%\n"))
    found = [
        [read_column(source, name, f"feature:{name}", reading=rules).to_pylist() for name in "xy"] for rules in (1, 2)
    ]
    assert found == [[["TRUE", "False"], ["45%", "5%"]], [["true", "false"], ["45", "5"]]]


def test_labels_in_two_spellings_are_one_class_and_a_gap_is_none(save):
    source, _ = records(save("t.csv", "x,label,split\n1,0,train\n2,1.0,dev\n3,NA,test\n4,0.0,test\n5,1,train\n"))
    assert source.table.select(["label", "split"]).to_pydict() == {
        "label": list("0101"),
        "split": ["train", "public", "test", "train"],
    }
    assert ("NA" in source.warnings[0], source.places[2]) == (True, "line 5")
    assert records(save("t.csv", "x,label\n1,NA\n2,EU\n"))[0].table["label"].to_pylist() == ["NA", "EU"]


def test_a_table_without_a_header_is_refused_as_such(save):
    with pytest.raises(InputError, match="has no header"):
        read_source(save("t.csv", "52, Clerk, 0, 0, no\n33, Cook, 7, 0, yes\n"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding_is_used_and_none_is_guessed(save, encoding):
    path = save("t.csv", "name\r\nBjörk\r\n".encode(encoding))
    with pytest.raises(InputError, match="name its encoding with --encoding"):
        read_source(path)
    assert read_source(path, notation=Notation(encoding)).table["name"].to_pylist() == ["Björk"]
    with pytest.raises(InputError, match="cannot be read with the encoding 'nonsense'"):
        read_source(path, notation=Notation("nonsense"))


@pytest.mark.parametrize("separator", [";", "\t"])
def test_fewer_rows_never_give_a_cell_another_number(save, separator):
    """That is what lets an exact erasure equal a fresh ingestion."""
    random, cells, accepted = (
        np.random.default_rng(0),
        ["1,200", "1.200", "0,5", "0.5", "1.234,5", "1,234.5", "7", "<0,5"],
        0,
    )

    def read(rows):
        try:
            text = "".join(separator.join(row) + "\n" for row in [("id", "x", "y"), ("first", "1", "2"), *rows])
            return {
                row["id"]: row for row in read_source(save("t.csv", text), ["id", "x"], ids=["id"]).table.to_pylist()
            }
        except InputError:
            return {}

    for _ in range(150):
        rows = [(f"r{row}", *random.choice(cells, 2)) for row in range(3)]
        whole = read(rows)
        for fewer in itertools.combinations(rows, 2) if whole else ():
            accepted += bool(part := read(fewer))
            assert all(whole[name] == row for name, row in part.items()), rows
    assert accepted > 60


def test_the_decimal_mark_can_be_named(save):
    path = save("t.csv", "id;x\na;1.200\nb;3.400\n")
    with pytest.raises(InputError, match=r"set data\.decimal_mark"):
        read_source(path)
    assert read_source(path, notation=Notation(decimal_mark=",")).table["x"] == pa.chunked_array([["1200", "3400"]])


def test_a_no_break_space_makes_no_other_category_and_counts_of_days_get_a_warning(save):
    source, roles = records(save("t.csv", "label,ward,seen\na,east\u00a0wing,45310\nb,east wing,45999\n"))
    assert source.table["feature:ward"].to_pylist() == ["east wing"] * 2
    assert ["counts days" in text for text in doubts_about(source.table, roles, params_with())] == [True]
