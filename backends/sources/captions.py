"""The layouts of well-known caption sets, each read as the columns id, image, captions and perhaps split."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...domain.errors import InputError
from .columns import as_text, find_column, fold, value_text
from .json_records import from_objects
from .media import find_file
from .repeats import merge_repeated_captions
from .source import SPLIT_NAMES, Numbered, Source

Record = dict[str, Any]

_TOKEN_LINE = re.compile(r"\s*([^\t,;]+\.\w+)#\d+(?:\s+(.*))?")
_RESULTS_HEADER = re.compile(r"\s*image_name\s*\|\s*comment_number\s*\|\s*comment[\s,]*", re.IGNORECASE)
_RESULTS_LINE = re.compile(r"([^|]+)\|\s*\d+\s*\|?(.*)")  # a caption may hold bars, and the second one may be missing
_IMAGE_FOLDERS = (
    *("", "images", "Images", "train_images", "test_images"),
    *("Flicker8k_Dataset", "Flickr8k_Dataset", "flickr30k_images", "flickr30k-images"),
)
_PROBED_IMAGES = 20


def read_flickr(path: Path, text: str) -> Source | None:
    """A token file or Flickr30k's results.csv. None if the text is neither."""
    first = re.search(r"\S.*", text)
    has_header = bool(first and _RESULTS_HEADER.fullmatch(first[0]))
    if not (has_header or (first and _TOKEN_LINE.fullmatch(first[0]))):
        return None
    pattern, form = (
        (_RESULTS_LINE, "name.jpg| 0| caption") if has_header else (_TOKEN_LINE, "name.jpg#0, a tab, caption")
    )
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()][has_header:]
    records = []
    for number, line in lines:
        if not (match := pattern.fullmatch(line)):
            raise InputError(f"{path}, line {number} is not a caption. Write it as: {form}.")
        records.append({"id": match[1].strip(), "image": match[1].strip(), "captions": match[2]})
    return _by_image(path, records, Numbered("line", [number for number, _ in lines]))


def from_caption_columns(path: Path, source: Source, expected: Collection[str]) -> Source:
    """Read open_clip's columns, filepath and title, as image and captions. Any other table is left as it is."""
    image, title = find_column(source.table, "filepath"), find_column(source.table, "title")
    names = set(map(fold, source.table.column_names))
    asked_for = {"filepath", "title"} & set(map(fold, expected))
    if not (image and title) or asked_for or names & {"image", "captions"}:
        return source
    table = source.table.rename_columns({image: "image", title: "captions"})
    if "id" not in names:
        table = table.add_column(0, "id", table["image"])
    keep = [column for name in ("id", *expected) if (column := find_column(table, name))]
    merged = merge_repeated_captions(replace(source, table=table), key="image", captions="captions", keep=keep)
    return _with_image_folder(path, merged)


def read_caption_json(path: Path, document: Record, expected: Collection[str]) -> Source | None:
    """COCO, Karpathy or TextCaps JSON. None if the document is none of them."""
    if "images" in document and "annotations" in document:
        section, describe = "images", _coco(path, document)
    elif _entries_have(document.get("images"), "sentences"):
        section, describe = "images", _karpathy
    elif any(_entries_have(document.get("data"), key) for key in ("caption_str", "set_name")):
        section, describe = "data", _textcaps
    else:
        return None
    wanted = set(map(fold, expected)) - {"id", "image", "captions"}

    def with_wanted_fields(entry: Record) -> Record:
        return {name: value for name, value in entry.items() if fold(name) in wanted} | describe(entry)

    records = _each(path, document, section, with_wanted_fields)
    source = _by_image(path, records, Numbered.counting(f"{section!r} entry", len(records)))
    # TextCaps has a file for each split. Taken at its word, the validation file would leave nothing to train on.
    if section == "data" and len(source.table["split"].unique()) == 1:
        return replace(source, table=source.table.drop_columns("split"))
    return source


def _entries_have(entries: object, key: str) -> bool:
    first = entries[0] if isinstance(entries, list) and entries else None
    return isinstance(first, dict) and key in first


def _each(path: Path, document: Record, section: str, read: Callable[[Record], Any]) -> list[Any]:
    if not isinstance(document[section], list):
        raise InputError(f"{path}: {section!r} is not a list. Export the file again.")
    results = []
    for number, entry in enumerate(document[section], 1):
        try:
            results.append(read(entry))
        except KeyError as error:
            raise InputError(f"{path}, {section!r} entry {number} has no {error}. Add it.") from None
        except (TypeError, AttributeError):
            raise InputError(f"{path}, {section!r} entry {number} has the wrong shape. Correct it.") from None
    return results


def _coco(path: Path, document: Record) -> Callable[[Record], Record]:
    ids = _each(path, document, "images", lambda image: value_text(image["id"]))
    captions: dict[str | None, list[str]] = {image_id: [] for image_id in ids}
    notes = _each(path, document, "annotations", lambda note: (value_text(note["image_id"]), note["caption"]))
    for number, (image_id, caption) in enumerate(notes, 1):
        if image_id not in captions:
            raise InputError(f"{path}, 'annotations' entry {number} is for an image that 'images' lacks. Add it.")
        captions[image_id].append(caption)

    def describe(image: Record) -> Record:
        image_id = value_text(image["id"])
        return {"id": image_id, "image": image["file_name"].strip(), "captions": captions.pop(image_id, [])}

    return describe


def _karpathy(image: Record) -> Record:
    return {
        "id": image["filename"],
        "image": Path(image.get("filepath") or "", image["filename"]).as_posix(),
        "captions": [sentence.get("raw") or " ".join(sentence["tokens"]) for sentence in image["sentences"]],
        "split": _split(image["split"]),
    }


def _textcaps(entry: Record) -> Record:
    # The path starts with the split's name, which is not what the images' archive calls its folder.
    name = Path(entry.get("image_path") or entry["image_name"])
    name = Path(*name.parts[1:]) if len(name.parts) > 1 and name.parts[0] in SPLIT_NAMES else name
    return {
        "id": value_text(entry["image_id"]),
        "image": name.as_posix() + ("" if name.suffix else ".jpg"),
        "captions": [entry.get("caption_str")],
        "split": _split(entry.get("split") or entry.get("set_name")),
    }


def _split(name: str | None) -> str | None:
    return SPLIT_NAMES.get(name.strip().casefold(), name) if name else None


def _by_image(path: Path, records: list[Record], places: Sequence[str]) -> Source:
    source = from_objects(path, records, places)
    if not records:
        return source
    merged = merge_repeated_captions(source, key="id", captions="captions", keep=source.table.column_names)
    return _with_image_folder(path, merged)


def _with_image_folder(path: Path, source: Source) -> Source:
    """Resolve against whichever usual folder holds the most of a sample of the images."""
    names = as_text(source.table["image"]).drop_null()
    sample = names[:: max(1, len(names) // _PROBED_IMAGES)].to_pylist()
    folder = max(_usual_folders(path), key=lambda folder: sum(find_file(folder, name) is not None for name in sample))
    return replace(source, folder=folder)


def _usual_folders(path: Path) -> Iterable[Path]:
    here = path.absolute().parent
    part = path.stem.rpartition("_")[2]  # the images of captions_val2017.json are in val2017/
    return [base / name / inner for base in (here, here.parent) for name in _IMAGE_FOLDERS for inner in ("", part)]
