"""Shards in many chunks, against the same records in one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch

from rescind.algorithms.core.feature_files import file_name
from rescind.algorithms.core.streams import first_drawn
from rescind.algorithms.core.task_registry import task_type
from rescind.algorithms.federation import chunks as chunks
from rescind.algorithms.federation.partition import placed
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.federation.shards import Shards
from rescind.algorithms.federation.site import client_sites, encoded
from rescind.backends.sites.local import LocalSiteStore
from support.erasures import RETRIEVE, captioned, site_of
from support.federations import PSEUDONYM, Trained, federation_of, params_with, selector, visits
from support.pictures import PIXELS, digit_images
from support.speech import TRANSCRIBE, spoken

SMALL_CHUNK = 500


def with_noise(records):
    """Noise does not compress, so a file that holds it shows it."""
    random = np.random.default_rng(0)
    files = [random.bytes(random.integers(50, 300)) for _ in range(len(records))]
    return records.append_column("image", pa.array(files, pa.large_binary()))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", SMALL_CHUNK)


@pytest.mark.parametrize("records", [visits(120), captioned(120), with_noise(captioned(120))])
@pytest.mark.parametrize(("kind", "value"), [("subject", "s3"), ("label", "low")])
def test_a_rewritten_shard_is_a_fresh_one_byte_for_byte(tmp_path, small_chunks, records, kind, value):
    records = placed(records, params_with())
    leaving = pc.field(kind) == value
    stored = Shards.write(tmp_path / "stored", records, PSEUDONYM)
    fresh = Shards.write(tmp_path / "fresh", records.filter(~leaving), PSEUDONYM)
    for path in stored.files:
        LocalSiteStore(path, tmp_path, tmp_path).stage([selector(kind.replace("label", "class"), value)])
    rewritten = [(tmp_path / path.name).read_bytes() for path in stored.files]
    assert rewritten == [path.read_bytes() for path in fresh.files]

    if "image" in records.column_names:
        before, after = b"".join(path.read_bytes() for path in stored.files), b"".join(rewritten)
        erased = records.filter(leaving)["image"].to_pylist()
        assert erased and all(file in before and file[:16] not in after for file in erased)


def test_chunks_are_bounded_and_name_the_same_files(tmp_path, small_chunks):
    shards = Shards.write(tmp_path, with_noise(visits(120)).append_column("split", [["train"] * 120]), PSEUDONYM)
    site = client_sites(shards)[0]
    store = LocalSiteStore(site.path, tmp_path, tmp_path)
    sizes = [sum(map(len, rows["image"].to_pylist())) for rows in site.chunks(Part.RETAINED)]
    assert len(sizes) > 5 and max(sizes) < SMALL_CHUNK + 300
    whole, last = pq.read_table(site.path), selector("subject", "s8")
    assert store.feature_names() == set(map(file_name, whole["image"].to_pylist()))
    theirs = whole.filter(pc.field("subject") == "s8")["image"].to_pylist()
    assert store.media_of([last]) == [(last, file_name(file)) for file in theirs] != []
    assert site.rows(Part.FORGET).equals(whole[:0])


@pytest.mark.parametrize(
    ("records", "settings"),
    [(lambda: digit_images(120), PIXELS), (lambda: with_noise(captioned(120)), RETRIEVE), (spoken, TRANSCRIBE)],
)
def test_records_are_the_same_encoded_in_chunks_or_at_once(tmp_path, small_chunks, records, settings):
    params = params_with(settings)
    federation = federation_of(records(), params, tmp_path)
    task, site = task_type(params.task).fit(params, federation), site_of(federation, "c1")
    assert len(list(site.chunks(Part.RETAINED))) > 2
    at_once = encoded(task, site.rows(Part.RETAINED), site.cache)
    torch.testing.assert_close(vars(site.records(task)), vars(at_once), rtol=0, atol=0)
    drawn = site.rows(Part.RETAINED).take(first_drawn(at_once.streams, 5, 1).numpy())
    torch.testing.assert_close(
        vars(site.drawn(task, Part.RETAINED, 5, 1)), vars(encoded(task, drawn, site.cache)), rtol=0, atol=0
    )


def test_a_ridge_head_does_not_depend_on_the_size_of_a_chunk(tmp_path, monkeypatch):
    whole = Trained(digit_images(120), params_with(PIXELS), tmp_path / "whole").model
    monkeypatch.setattr(chunks, "CHUNK_BYTES", SMALL_CHUNK)
    assert Trained(digit_images(120), params_with(PIXELS), tmp_path / "cut").model.digest == whole.digest
