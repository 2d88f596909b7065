import csv
import io
import random

import pytest

from rescind.backends.sources import read_source
from rescind.domain.errors import InputError

CLEAN = "id,weight,label\n007,1.5,NA\n8,,zoë\n9,20,b\n"
VALUES = {"id": ["007", "8", "9"], "weight": ["1.5", None, "20"], "label": ["NA", "zoë", "b"]}
SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "separator after records": CLEAN.replace("\n", ",\n").replace("label,", "label"),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Patients\n" + CLEAN,
    "padded title": "Patients,,\nExported by:,admin,\n" + CLEAN,
    "title with a comma": "Patients, March\n\n" + CLEAN.replace(",", ";").replace(".", ","),
    "pandas index": ",id,weight,label\n0,007,1.5,NA\n1,8,,zoë\n2,9,20,b",
}


@pytest.mark.parametrize("expected", [(), ("ID", "label"), ("label",)])
@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_table(save, form, expected):
    assert read_source(save("t.csv", SAVED_AS[form]), expected).table.to_pydict() == VALUES


def test_places_are_the_lines_that_records_start_on(save):
    source = read_source(save("t.csv", 'sep=,\nTitle\nid,note\n1,"two\r\nlines"\n\n2,x\n'))
    assert list(source.places) == ["line 4", "line 7"]
    assert source.table["note"].to_pylist() == ["two\nlines", "x"]


def test_a_value_that_spells_an_expected_name_is_not_the_header(save):
    assert read_source(save("t.csv", "a,b\n1,x\n2,client\n3,y\n"), ["client"]).table["a"].to_pylist() == ["1", "2", "3"]


def test_one_column_under_a_title(save):
    assert read_source(save("t.csv", "Leavers\nid\n1\n2\n"), ["id"]).table.to_pydict() == {"id": ["1", "2"]}


@pytest.mark.parametrize("separator", ",;\t|")
def test_awkward_cells_survive_across_batches(save, separator):
    draw = random.Random(0)
    rows = [["x" + "".join(draw.choices(',;\t|"\n é', k=4)) + "y" for _ in range(3)] for _ in range(2500)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["a", "b", "c"], *rows])
    assert [list(row.values()) for row in read_source(save("t.csv", text.getvalue())).table.to_pylist()] == rows


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "0,5", "NA"], ["1.234", "0.5", "NA"]),
        (["1.234,5", "-2", "1 000,25"], ["1234.5", "-2", "1000.25"]),
        (["1,234.5", "1,000"], ["1234.5", "1000"]),
        (["1,5", "<0,5", "red"], ["1.5", "<0,5", "red"]),
        (["1,5", "-"], ["1.5", "-"]),
        (["−3,5", "７１"], ["-3.5", "71"]),
        (["(1,234.5)", "3.75-", "2"], ["-1234.5", "-3.75", "2"]),
        (["(1)", "2-", "3"], ["(1)", "2-", "3"]),
        (["1–5", "(2.5)"], ["1–5", "-2.5"]),
        (["1.5", "1,5"], ["1.5", "1.5"]),
    ],
)
def test_other_spellings_of_numbers(save, cells, values):
    text = "id;x\n" + "".join(f"a;{cell}\n" for cell in cells)
    assert read_source(save("t.csv", text)).table["x"].to_pylist() == values


@pytest.mark.parametrize("first", ["a,NA,?", "a,-,", "a,unknown,2", "7,few,many"])
def test_a_first_record_with_gaps_or_a_word_is_no_row_of_units(save, first):
    assert len(read_source(save("t.csv", f"id,x,y\n{first}\n1,2,3\n2,3,4\n"), ids=["id"]).table) == 3


def test_one_column_shows_the_comma_convention_for_another(save):
    assert read_source(save("t.csv", "x;y\n1,234;0,5\n")).table.to_pydict() == {"x": ["1.234"], "y": ["0.5"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id;x\nsecret;7\nb;1,234\n", "line 3: the comma in column 'x' may mark decimals or thousands"),
        ("id;x\nsecret;1.5\nb;1,500\nc;1,5\n", "line 3: the comma in column 'x' may mark"),
        ("id;x;y\nsecret;1,5;12.500\n", "line 2: the point in column 'y' may mark decimals or thousands"),
        ("id,x,label\nsecret,2,a\nTotal,2,\n", "line 3 looks like a row of totals"),
        ("id,x,y\nsecret,kg,m2\n1,2.5,3\n2,,4\n3,1,5\n", "line 2 looks like a row of units.*'x'"),
        ("id;x;label\n;[mg/dL];\n1;2,5;a\n2;3;b\n", "line 2 looks like a row of units"),
        ("id,x,y\n,-,-\n1,2,3\n2,3,4\n", "line 2 looks like a row of units"),
        ("id,x\nsecret,2\n\ufeffid,x\n2,3\n", "line 3 repeats the header"),
        ("id,x\nsecret,2\n1.23457E+15,3\n", "line 3: column 'id' holds an id that a program has rounded"),
        ("```csv\nid\nsecret\n```\n", "code fence"),
        ("id,x, id\n1,2,3\n", "line 1: columns 1 and 3 are both named 'id'"),
        ("id,x,y\n1,2,3\nsecret,2\n", "line 3 has 2 cells"),
        ("id,x\n1,2\nsecret,2,3\n4,5\n", "line 3 has 3 cells"),
        ("id,x\nsecret,2,3,4,5\n", "line 2 has 5 cells"),
        ("id,,y\n1,secret,3\n", "column 2 has values but no name"),
        ('id,x\n1,2\nsecret,"open\n4,5\n', "line 3 cannot be split"),
        (CLEAN.encode("cp1252"), "line 3 is not UTF-8"),
        (CLEAN.encode("utf-16"), "as UTF-8"),
        ("id,x\n1,2\n".encode("utf-16-le"), "as UTF-8"),
        ("id,x\n", "no records"),
        (",,\n,,\n", "only empty cells"),
        ("\ufeff \n", "is empty"),
    ],
)
def test_faults_are_named_without_the_values(save, content, message):
    with pytest.raises(InputError, match=message) as error:
        read_source(save("t.csv", content), ids=["id"])
    assert "secret" not in str(error.value).partition("t.csv")[2]
