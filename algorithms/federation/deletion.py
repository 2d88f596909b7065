"""The work of a deletion on one stored shard. Only pseudonyms and counts come back."""

import shutil
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...domain import schema
from ...domain.requests import RequestKind, Selector
from ..core.feature_cache import file_name
from .chunks import media_columns, read_chunks, write_chunks
from .scope import selected
from .site import Site

PSEUDONYM_COLUMNS = [schema.pseudonym_column(kind) for kind in RequestKind]


@dataclass(frozen=True)
class Matches:
    records: Counter[Selector]
    on_hold: Counter[Selector]
    """How many of those records a held request also picks."""


@dataclass(frozen=True)
class Retained:
    before: pa.Table
    """The stored records' pseudonyms, and whether a keyword picks them."""
    after: pa.Table
    """The pseudonyms in the new file, read back from it."""


def count_matches(site: Site, selectors: Collection[Selector], held: Collection[Selector]) -> Matches:
    return Matches(_counts(site.keys, selectors), _counts(site.keys.filter(_mask(site, held)), selectors))


def write_retained(site: Site, selectors: Collection[Selector], folder: Path) -> Retained:
    """Write the shard without the selected records into the folder. The stored shard stays as it is."""
    target, leaving = folder / site.path.name, selected(site.keys, selectors)
    if leaving.any():
        write_chunks(target, read_chunks(site.path, ~leaving))
    else:
        shutil.copyfile(site.path, target)
    by_keyword = _mask(site, [selector for selector in selectors if selector.keyword])
    before = site.keys.select(PSEUDONYM_COLUMNS).append_column("keyword", by_keyword)
    with pq.ParquetFile(target) as written:
        return Retained(before, written.read(PSEUDONYM_COLUMNS))


def purge_features(site: Site, selectors: Collection[Selector]) -> int:
    """Delete what backbones computed from the selected records. Returns the number of files."""
    leaving = selected(site.keys, selectors)
    return site.cache.purge(_media(site, leaving)) if leaving.any() else 0


def cached_names(site: Site) -> set[str]:
    """The files in the feature cache that the site's records account for."""
    return set(map(file_name, _media(site)))


def leaving_files(site: Site, selectors: Collection[Selector]) -> list[tuple[Selector, str]]:
    """The images and clips of each selector's records, by content."""
    leaving = selected(site.keys, selectors)
    if not (files := _files(site, leaving)):
        return []
    keys = site.keys.filter(leaving)
    return [(one, name) for one in selectors for row in selected(keys, [one]).nonzero()[0] for name in files[row]]


def records_with_files(site: Site, names: Collection[str], leaving: Collection[Selector]) -> list[tuple[str, str]]:
    """Each of these files that a record which stays has, with that record's pseudonym."""
    stays = ~selected(site.keys, leaving)
    records = site.keys.filter(stays)[schema.pseudonym_column(RequestKind.RECORD)].to_pylist()
    return [(name, records[row]) for row, files in enumerate(_files(site, stays)) for name in files if name in names]


def _files(site: Site, mask: np.ndarray) -> list[list[str]]:
    """For each picked row. Empty if the data has no files."""
    chunks = read_chunks(site.path, mask, columns) if (columns := media_columns(site.columns)) else ()
    return [[file_name(content) for content in row.values() if content] for rows in chunks for row in rows.to_pylist()]


def _media(site: Site, mask: np.ndarray | None = None) -> Iterator[bytes | str]:
    columns = [name for name in (schema.IMAGE, schema.CAPTIONS, schema.AUDIO) if name in site.columns]
    for chunk in read_chunks(site.path, mask, columns) if columns else ():
        rows = chunk.to_pydict()
        yield from (caption for listed in rows.pop(schema.CAPTIONS, ()) for caption in listed or ())
        yield from (content for contents in rows.values() for content in contents)


def _mask(site: Site, selectors: Collection[Selector]) -> pa.Array:
    return pa.array(selected(site.keys, selectors), pa.bool_())


def _counts(keys: pa.Table, selectors: Collection[Selector]) -> Counter[Selector]:
    """Only of the selectors that match, so that a large batch costs little at a site that it does not touch."""
    counts = Counter({one: int(selected(keys, [one]).sum()) for one in selectors if one.keyword})
    keys = keys.filter(selected(keys, [one for one in selectors if not one.keyword]))
    for kind in RequestKind:
        tally = Counter(keys[schema.pseudonym_column(kind)].drop_null().to_pylist())
        counts.update({one: count for key, count in tally.items() if (one := Selector(kind, key)) in selectors})
    return counts
