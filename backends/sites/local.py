"""A site whose rows are a Parquet shard in the workspace."""

import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...algorithms.core.feature_files import file_name, purge_features
from ...algorithms.federation.chunks import media_columns, read_chunks, write_chunks
from ...algorithms.federation.scope import key_columns, selected
from ...algorithms.federation.shards import hash_file
from ...domain import schema
from ...domain.batching import Matches
from ...domain.errors import InputError
from ...domain.requests import RequestKind, Selector
from ..sources.media_store import MediaStore
from .store import PSEUDONYM_COLUMNS, Retained, SiteStore

_RESTORE = "Run `dvc checkout --force` or `dvc pull --force`."


class LocalSiteStore(SiteStore):
    """It remembers the shard's keys, so make a new one after a commit."""

    def __init__(self, path: Path, staging: Path, features: Path) -> None:
        self._path, self._staged, self._features = path, staging / path.name, features

    def ingest(self, chunks: Iterable[pa.Table]) -> None:
        write_chunks(self._staged, chunks)

    def match(self, selectors: Collection[Selector], held: Collection[Selector] = ()) -> Matches:
        return Matches(_counts(self._keys, selectors), _counts(self._keys.filter(self._mask(held)), selectors))

    def stage(self, selectors: Collection[Selector]) -> Retained:
        if (leaving := selected(self._keys, selectors)).any():
            write_chunks(self._staged, read_chunks(self._path, ~leaving))
        else:
            shutil.copyfile(self._path, self._staged)
        by_keyword = self._mask([selector for selector in selectors if selector.keyword])
        before = self._keys.select(PSEUDONYM_COLUMNS).append_column("keyword", by_keyword)
        with pq.ParquetFile(self._staged) as written:
            return Retained(before, written.read(PSEUDONYM_COLUMNS))

    def commit(self) -> None:
        shutil.move(self._staged, self._path)

    def purge(self, selectors: Collection[Selector]) -> int:
        leaving = selected(self._keys, selectors)
        return purge_features(self._features, self._encoded_contents(leaving)) if leaving.any() else 0

    def verify(self) -> None:
        if not self._path.is_file():
            raise InputError(f"The shard {self._path} is missing. {_RESTORE}")
        try:
            _ = self._keys
        except (pa.ArrowException, OSError):
            raise InputError(f"The shard {self._path} is damaged. {_RESTORE}") from None

    def digest(self, *, staged: bool = False) -> str:
        return hash_file(self._staged if staged else self._path, "sha256")

    def feature_names(self) -> set[str]:
        return set(map(file_name, self._encoded_contents()))

    def media_of(self, selectors: Collection[Selector]) -> list[tuple[Selector, str]]:
        leaving = selected(self._keys, selectors)
        if not (names := self._media_names(leaving)):
            return []
        keys = self._keys.filter(leaving)
        return [
            (selector, name)
            for selector in selectors
            for row in selected(keys, [selector]).nonzero()[0]
            for name in names[row]
        ]

    def records_with_media(self, names: Collection[str], leaving: Collection[Selector]) -> list[tuple[str, str]]:
        stays = ~selected(self._keys, leaving)
        records = self._keys.filter(stays)[schema.pseudonym_column(RequestKind.RECORD)].to_pylist()
        held = enumerate(self._media_names(stays))
        return [(name, records[row]) for row, of_row in held for name in of_row if name in names]

    def columns(self, names: Sequence[str]) -> pa.Table:
        with pq.ParquetFile(self._path) as file:  # unlike read_table, it does not import pandas
            return file.read([name for name in names if name in file.schema_arrow.names], use_threads=False)

    def rows(self, media: MediaStore) -> pa.Table:
        return media.add_shard(self._path)

    @cached_property
    def _column_names(self) -> list[str]:
        return pq.read_schema(self._path).names

    @cached_property
    def _keys(self) -> pa.Table:
        return self.columns(key_columns(self._column_names))

    def _mask(self, selectors: Collection[Selector]) -> pa.Array:
        return pa.array(selected(self._keys, selectors), pa.bool_())

    def _media_names(self, mask: np.ndarray) -> list[list[str]]:
        """A list for each picked row, or no lists if the data has no images or clips."""
        chunks = read_chunks(self._path, mask, columns) if (columns := media_columns(self._column_names)) else ()
        return [list(map(file_name, filter(None, row.values()))) for rows in chunks for row in rows.to_pylist()]

    def _encoded_contents(self, mask: np.ndarray | None = None) -> Iterator[bytes | str]:
        """The images, captions and clips, each of which a backbone may have encoded."""
        columns = [name for name in (schema.IMAGE, schema.CAPTIONS, schema.AUDIO) if name in self._column_names]
        columns += [name for name in self._column_names if name.startswith(schema.TEXT_PREFIX)]
        for chunk in read_chunks(self._path, mask, columns) if columns else ():
            rows = chunk.to_pydict()
            yield from (caption for listed in rows.pop(schema.CAPTIONS, ()) for caption in listed or ())
            yield from (content for contents in rows.values() for content in contents if content)


def _counts(keys: pa.Table, selectors: Collection[Selector]) -> Counter[Selector]:
    """Only the selectors that match are counted, so that a large batch costs little at a site that it leaves alone."""
    counts = Counter({selector: int(selected(keys, [selector]).sum()) for selector in selectors if selector.keyword})
    keys = keys.filter(selected(keys, [selector for selector in selectors if not selector.keyword]))
    for kind in RequestKind:
        tally = Counter(keys[schema.pseudonym_column(kind)].drop_null().to_pylist())
        counts.update({Selector(kind, key): count for key, count in tally.items() if Selector(kind, key) in selectors})
    return counts
