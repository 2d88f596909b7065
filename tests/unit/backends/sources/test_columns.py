import os
from decimal import Decimal

import pyarrow as pa
import pytest

from rescind.backends import limits
from rescind.backends.sources import Source, as_captions, as_text, find_column, load_media
from rescind.domain.errors import InputError


def test_find_column():
    table = pa.table({"Patient ID": [1], "label": [1], "Label": [1]})
    assert [find_column(table, name) for name in ("patientid", "Label", "x")] == ["Patient ID", "Label", None]
    assert find_column(pa.table({"e\u0301tat": [1]}), "État") == "e\u0301tat"
    with pytest.raises(InputError, match="'label' and 'Label'"):
        find_column(table, "LABEL")


@pytest.mark.parametrize(
    ("column", "text"),
    [
        (pa.array([7, None, 2**62]), ["7", None, str(2**62)]),
        (pa.array([7.0, float("nan"), 0.5, 123456789012345.0]), ["7", None, "0.5", "123456789012345"]),
        (pa.array([0.1, 7], pa.float32()), ["0.1", "7"]),
        (pa.array([Decimal("7.00")]), ["7"]),
        (pa.array([True, False, None]), ["True", "False", None]),
        (pa.chunked_array([pa.array([" 007\u00a0", "NA", " "]).dictionary_encode()]), ["007", "NA", None]),
        (pa.array([b"a"]), ["a"]),
        (pa.array(["a "], pa.string_view()), ["a"]),
        (pa.nulls(1), [None]),
    ],
)
def test_as_text(column, text):
    assert as_text(column).equals(pa.array(text, pa.string()))


@pytest.mark.parametrize("column", [pa.array([2.0**53]), pa.array([2.0**24], pa.float32()), pa.array([[1]])])
def test_ids_that_cannot_be_trusted_are_refused(column):
    with pytest.raises(InputError, match="ids or labels"):
        as_text(column)


def test_as_captions():
    assert as_captions(pa.array([[" a", "", None, "b"], None])).to_pylist() == [["a", "b"], []]
    assert as_captions(pa.chunked_array([["a, b", " ", None]])).to_pylist() == [["a, b"], [], []]


def media(folder, cells):
    loaded = load_media(Source(pa.table({"m": cells}), ["line 2"] * len(cells), folder), "m")
    assert loaded.type == pa.large_binary()
    return loaded.to_pylist()


def test_load_media(save, tmp_path):
    absolute = str(save("sub/a.png", b"A"))
    assert media(tmp_path, ["sub/a.png", "sub\\a.png", absolute]) == [b"A"] * 3
    assert media(tmp_path, ["gone.png", "sub", "", None, "x" * 5000, "a\0b"]) == [None] * 6
    assert media(tmp_path, [b"B", None]) == [b"B", None]
    structs = [{"bytes": b"B", "path": "sub/a.png"}, {"bytes": None, "path": "sub/a.png"}, None]
    assert media(tmp_path, structs) == [b"B", b"A", None]


def test_unusable_media(save, tmp_path):
    with pytest.raises(InputError, match="'m' holds int64"):
        media(tmp_path, [1])
    os.truncate(save("a.png"), limits.MAX_MEDIA_BYTES + 1)
    with pytest.raises(InputError, match=r"line 2 .* the limit is 256 MiB"):
        media(tmp_path, ["a.png"])
