"""Choose the reader for a path."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from ...domain.errors import InputError
from ..limits import MAX_TEXT_BYTES, MAX_UNPACKED_BYTES
from ..text_files import read_text
from .captions import from_caption_columns, read_caption_json, read_flickr
from .columns import check_ids_whole, find_column
from .decimals import with_decimal_points
from .delimited import read_delimited
from .excel import read_excel
from .folders import MEDIA_SUFFIXES, read_folder, read_media_file
from .json_records import from_objects, parse_json, read_json_lines
from .parquet import read_parquet
from .source import Numbered, Source
from .stray_rows import check_rows


@dataclass(frozen=True)
class Notation:
    """What a user says of how a file is written. Nothing is detected in its place."""

    encoding: str | None = None
    decimal_mark: str | None = None
    option: str = "--encoding"
    """How the command at hand takes an encoding, for a refusal to say."""


def read_source(
    path: Path,
    expected: Collection[str] = (),
    *,
    ids: Collection[str] = (),
    media: Collection[str] = (),
    media_folder: Path | None = None,
    max_bytes: int | None = None,
    texts: Collection[str] = (),
    notation: Notation = Notation(),
) -> Source:
    """Read a table, a caption file, an image, a clip or a folder of those. The result has at least one row.

    The `expected` column names help to find a header that stands under a title. Columns of `ids` and `texts` keep
    their commas.
    Columns of `media` are kept out of memory, and only `index_media` can read them.
    Relative media paths in a file resolve against `media_folder`, if it is given.
    `max_bytes` takes the place of the format's own limit.
    """
    try:
        if media_folder is not None and not media_folder.is_dir():
            raise InputError(f"The media folder {media_folder} does not exist. Check its path.")
        if path.is_dir():
            return read_folder(path)
        if not path.is_file():
            raise InputError(f"There is no file or folder at {path}. Check the path.")
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty. Give a file with at least one record.")
        suffix = path.suffix.lower()
        if suffix in MEDIA_SUFFIXES:
            return read_media_file(path)
        if suffix not in _READERS:
            raise InputError(f"{path} is of a type that cannot be read. Save it as one of: {', '.join(_READERS)}.")
        read, limit = _READERS[suffix]
        if read in (_read_lines, _read_json):
            source = read(path, read_text(path, max_bytes or limit, notation.encoding, notation.option), expected)
        else:
            source = read(path, media if read is read_parquet else expected, max_bytes or limit)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror or error}). Check it and its permissions.") from None
    if len(source.table) == 0:
        raise InputError(f"{path} has no records. Give a file with a header and at least one record.")
    if source.typed_by_hand:
        kept = {find_column(source.table, name) for name in ids}
        check_rows(source.table, source.places, str(path), kept)
        check_ids_whole(source.table, source.places, str(path), kept)
        kept |= {find_column(source.table, name) for name in texts}
        written = {"separator": source.separator, "mark": notation.decimal_mark}
        source = replace(source, table=with_decimal_points(source.table, source.places, str(path), kept, **written))
    source = from_caption_columns(path, source, expected)
    return source if media_folder is None else replace(source, folder=media_folder.absolute())


def _read_lines(path: Path, text: str, expected: Collection[str]) -> Source:
    return read_flickr(path, text) or read_delimited(path, text, expected)


def _read_json(path: Path, text: str, expected: Collection[str]) -> Source:
    first, _, rest = text.strip().partition("\n")
    # Many tools give JSON Lines the suffix .json, and the reverse happens too.
    if first.startswith("{") and first.rstrip().endswith("}") and rest.lstrip().startswith("{"):
        return read_json_lines(path, text)
    if path.suffix.lower() != ".json" and not first.startswith("["):
        return read_json_lines(path, text)
    document = parse_json(path, text)
    if isinstance(document, list):
        return from_objects(path, document, Numbered.counting("record", len(document)))
    if isinstance(document, dict) and (source := read_caption_json(path, document, expected)):
        return source
    raise InputError(
        f"{path} is not a list of records, nor COCO, TextCaps or Karpathy captions. "
        'Write it as [{"column": value}, ...], or as JSON Lines in a .jsonl file.'
    )


_READERS: dict[str, tuple[Callable[..., Source], int]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".token"), (_read_lines, MAX_TEXT_BYTES)),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), (_read_json, MAX_TEXT_BYTES)),
    **dict.fromkeys((".parquet", ".pq"), (read_parquet, MAX_UNPACKED_BYTES)),
    **dict.fromkeys((".xlsx", ".xlsm"), (read_excel, MAX_TEXT_BYTES)),
}
