"""A site whose rows are a Parquet shard in the workspace."""

import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...algorithms.core.feature_files import file_name, purge_features
from ...algorithms.federation.chunks import media_columns, read_chunks, write_chunks
from ...algorithms.federation.scope import key_columns, selected
from ...domain import schema
from ...domain.batching import Matches
from ...domain.errors import InputError
from ...domain.requests import RequestKind, Selector
from ...domain.spellings import loosely
from ..sources.media_store import MediaStore
from ..warm import of_file
from .hashes import file_hash
from .store import PSEUDONYM_COLUMNS, Retained, SiteStore

_RESTORE = "Run `dvc checkout --force` or `dvc pull --force`."


class LocalSiteStore(SiteStore):
    """It remembers the shard's keys, so make a new one after a commit."""

    def __init__(self, path: Path, staging: Path, features: Path) -> None:
        self._path, self._staged, self._features = path, staging / path.name, features

    def ingest(self, chunks: Iterable[pa.Table]) -> None:
        write_chunks(self._staged, chunks)

    def match(self, selectors: Collection[Selector], held: Collection[Selector] = ()) -> Matches:
        if not (picked := selected(self._keys, selectors)).any():
            return Matches()
        keys = self._keys.filter(picked)
        return Matches(_counts(keys, selectors), _counts(keys.filter(selected(keys, held)), selectors))

    def stage(self, selectors: Collection[Selector]) -> Retained:
        by_keyword = self._mask([selector for selector in selectors if selector.keyword])
        before = self._keys.select(PSEUDONYM_COLUMNS).append_column("keyword", by_keyword)
        if not (leaving := selected(self._keys, selectors)).any():
            try:
                self._staged.hardlink_to(self._path)
            except OSError:  # the two folders are on different file systems
                shutil.copyfile(self._path, self._staged)
            return Retained(before, before.select(PSEUDONYM_COLUMNS), is_untouched=True)
        write_chunks(self._staged, read_chunks(self._path, ~leaving))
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
        return file_hash(self._staged if staged else self._path, "sha256")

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

    def split_counts(self) -> Counter[str]:
        return of_file(self._path, "splits", lambda: Counter(self._keys[schema.SPLIT].to_pylist()))

    def ids_of(self, selectors: Collection[Selector], kind: RequestKind) -> set[str]:
        picked, column = selected(self._keys, selectors), schema.IDENTIFYING_COLUMN[kind]
        return {*self.columns([column])[column].filter(picked).to_pylist()} if picked.any() else set()

    def ids_like(self, kind: RequestKind, wanted: Set[str], keyed: Callable[[str], str] | None) -> Counter[str]:
        def loose(ids: Collection[str]) -> list[str]:
            return [keyed(text) for text in loosely(ids)] if keyed else loosely(ids)

        def index() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """Arrays take a tenth of a dictionary's memory, and unlike Arrow's they do not import pandas."""
            stored = self.columns([schema.IDENTIFYING_COLUMN[kind]]).columns
            counts = Counter(value for column in stored for value in column.drop_null().to_pylist())
            return np.array([*counts], np.dtypes.StringDType()), np.array([*counts.values()]), _hashes(loose(counts))

        ids, records, hashes = of_file(self._path, ("ids", kind, keyed is None), index)
        picked = np.isin(hashes, _hashes(wanted))
        found = dict(zip(ids[picked].tolist(), records[picked].tolist(), strict=True))
        return Counter({one: found[one] for one, text in zip(found, loose(found), strict=True) if text in wanted})

    def column_names(self) -> list[str]:
        return self._column_names

    def columns(self, names: Sequence[str]) -> pa.Table:
        with pq.ParquetFile(self._path) as file:  # unlike read_table, it does not import pandas
            return file.read([name for name in names if name in file.schema_arrow.names], use_threads=False)

    def rows(self, media: MediaStore) -> pa.Table:
        return media.add_shard(self._path)

    @cached_property
    def _column_names(self) -> list[str]:
        return of_file(self._path, "columns", lambda: pq.read_schema(self._path).names)

    @cached_property
    def _keys(self) -> pa.Table:
        return of_file(self._path, "keys", lambda: self.columns(key_columns(self._column_names)))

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
    counts = Counter({selector: int(selected(keys, [selector]).sum()) for selector in selectors if selector.keyword})
    for kind in RequestKind:
        tally = Counter(keys[schema.pseudonym_column(kind)].drop_null().to_pylist())
        counts.update({Selector(kind, key): count for key, count in tally.items() if Selector(kind, key) in selectors})
    return counts


def _hashes(texts: Collection[str]) -> np.ndarray:
    return np.fromiter(map(hash, texts), np.int64, len(texts))
