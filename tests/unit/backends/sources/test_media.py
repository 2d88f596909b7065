"""Images stay on disk while a source is read, and reach the shards unchanged."""

from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rescind.algorithms.federation import chunks as chunks
from rescind.algorithms.federation.shards import Shards
from rescind.backends.sites import Sites
from rescind.backends.sources import load_media, read_source
from rescind.backends.sources.media_store import MediaStore
from rescind.domain.errors import InputError
from rescind.domain.keyed import digest_of
from rescind.domain.manifest import Ingestion
from rescind.tasks.data.ingest import read_and_validate
from support.federations import PSEUDONYM, params_with
from support.pictures import digit_images

RECORDS = digit_images(60).select(["id", "label", "image"])
IMAGES = RECORDS["image"].to_pylist()
NAMES = [f"{row}.png" for row in range(len(IMAGES))]
CELLS = {
    "bytes": pa.array(IMAGES),
    "dictionary": pa.array(IMAGES).dictionary_encode(),
    "paths": pa.array(NAMES),
    "struct": pa.array([{"bytes": IMAGES[row] if row % 2 else None, "path": name} for row, name in enumerate(NAMES)]),
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 500)
    for name, image in zip(NAMES, IMAGES, strict=True):
        (tmp_path / name).write_bytes(image)


def ingested(folder, cells, records=RECORDS):
    pq.write_table(records.drop_columns("image").add_column(1, "Image", cells), folder / "t.parquet", row_group_size=25)
    return read_and_validate(params_with({"data.source": "t.parquet", "federation.clients": 2}), folder)


def written(folder, records, media):
    workspace = SimpleNamespace(staging=folder, shards=folder / "stored", features=None, pseudonym=PSEUDONYM)
    return Sites.ingest(workspace, records, Ingestion(), media).shards


@pytest.mark.parametrize("form", CELLS)
def test_the_shards_are_those_of_a_table_that_holds_the_images(tmp_path, form):
    found = ingested(tmp_path, CELLS[form])
    assert found.records["image"].nbytes <= 33 * len(IMAGES)
    place = found.records.schema.get_field_index("image")
    in_memory = found.records.set_column(place, "image", pa.array(IMAGES, pa.large_binary()))
    expected = Shards.write(tmp_path / "expected", in_memory, PSEUDONYM, Ingestion())
    shards = written(tmp_path / "shards", found.records, found.media)
    assert [path.read_bytes() for path in shards.files] == [path.read_bytes() for path in expected.files]
    assert load_media(read_source(tmp_path / "t.parquet"), "Image").to_pylist() == IMAGES


def test_stored_images_can_be_written_again_from_their_shards(tmp_path):
    found, media = ingested(tmp_path, CELLS["bytes"]), MediaStore()
    shards = written(tmp_path / "first", found.records, found.media)
    stored = pa.concat_tables(map(media.add_shard, shards.files)).select(found.records.column_names)
    assert written(tmp_path / "second", stored, media).digest == shards.digest


def test_a_record_without_an_id_is_named_by_its_image_and_not_by_the_digest(tmp_path):
    ids = ingested(tmp_path, CELLS["paths"], RECORDS.drop_columns("id")).records["id"].to_pylist()
    assert ids == [f"{digest_of(repr(row))[:24]}-1" for row in RECORDS.select(["image", "label"]).to_pylist()]


@pytest.mark.parametrize("cell", [None, b"", b"no image"])
def test_a_bad_cell_is_named_by_its_row(tmp_path, cell):
    with pytest.raises(InputError, match=r"missing, damaged or too large in row 41\."):
        ingested(tmp_path, pa.array([*IMAGES[:40], cell, *IMAGES[41:]]))


def test_a_file_that_changes_after_validation_is_not_stored(tmp_path):
    found = ingested(tmp_path, CELLS["paths"])
    (tmp_path / "7.png").write_bytes(b"no image")
    with pytest.raises(InputError, match=r"7\.png was changed"):
        written(tmp_path / "shards", found.records, found.media)
