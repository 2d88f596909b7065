"""Images or clips in folders that name their class and their split."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ...domain.errors import InputError
from .source import SPLIT_NAMES, Source

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif")
AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3")
MEDIA_SUFFIXES = IMAGE_SUFFIXES + AUDIO_SUFFIXES

Parts = tuple[str, ...]


def read_media_file(path: Path) -> Source:
    return _source(path.parent, [(path.name,)], {})


def read_folder(root: Path) -> Source:
    """Of images and clips it takes the more numerous, since a folder of clips often holds a cover."""
    everything = sorted(_files(root, (), frozenset()))
    found = [parts for parts in everything if parts[-1].lower().endswith(MEDIA_SUFFIXES)]
    files = max(([parts for parts in found if _role(parts) == role] for role in ("image", "audio")), key=len)
    if not files:
        raise InputError(
            f"{root} holds no images or clips ({', '.join(MEDIA_SUFFIXES)}). Give a table's own path, or such a folder."
        )
    folders = [parts[:-1] for parts in files]
    # An unpacked archive often wraps everything in one more folder.
    while len({parts[:1] for parts in folders}) == 1 and all(len(parts) > 1 for parts in folders):
        folders = [parts[1:] for parts in folders]
    columns: dict[str, list[str | None]] = {}
    if _has_splits(root, folders):
        columns["split"] = [SPLIT_NAMES[parts[0].casefold()] for parts in folders]
        folders = [parts[1:] for parts in folders]
    if any(folders):
        _check_classes(root, folders, columns.get("split"))
        columns = {"label": [parts[0] if parts else None for parts in folders], **columns}
    return replace(_source(root, files, columns), warnings=_skipped(set(everything) - set(files)))


def _check_classes(root: Path, folders: list[Parts], splits: list[str | None] | None) -> None:
    """The top folders are taken for classes, which is wrong if they are sites, or only wrap unlabelled files."""
    below: dict[str, set[str]] = {}
    for parts in (parts for parts in folders if len(parts) > 1):
        below.setdefault(parts[0], set()).add(parts[1])
    shared = Counter(name for names in below.values() for name in names)
    if sum(count > 1 for count in shared.values()) > 1:
        raise InputError(
            f"{root} has the same folders inside several others, so either level may be the classes. "
            "Give a table of the files' paths and labels, or move each class's files into one folder."
        )
    labelled = {(split, parts[0]) for split, parts in zip(splits or (), folders, strict=False) if parts}
    trained = {label for split, label in labelled if split == "train"}
    others = {label for split, label in labelled if split != "train"}
    if len(others) == 1 < len(trained) and others.isdisjoint(trained):
        raise InputError(
            f"{root} has no labels outside its training split: the folders there are not its classes. "
            "Sort those files into class folders, or give the training folder alone."
        )


def _skipped(files: Collection[Parts]) -> list[str]:
    kinds = Counter(Path(parts[-1]).suffix.lower() or "no suffix" for parts in files)
    listed = ", ".join(f"{kind[:10]}: {count:,}" for kind, count in kinds.most_common(5))
    return [f"Files in the folder that were not read: {len(files):,} ({listed})."] * bool(files)


def _role(file: Parts) -> str:
    return "audio" if file[-1].lower().endswith(AUDIO_SUFFIXES) else "image"


def _files(folder: Path, parts: Parts, ancestors: frozenset[Path]) -> Iterator[Parts]:
    real = folder.resolve()
    if real in ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    for entry in entries:
        if entry.is_dir():
            yield from _files(folder / entry.name, (*parts, entry.name), ancestors | {real})
        elif entry.name not in ("Thumbs.db", "desktop.ini"):
            yield (*parts, entry.name)


def _has_splits(root: Path, folders: list[Parts]) -> bool:
    """Whether the top level names splits. A lone `train` beside `car` and `bus` is a class."""
    top = {parts[0].casefold() if parts else "" for parts in folders}
    if top.isdisjoint(("train", "training")) or len(top & SPLIT_NAMES.keys()) < 2:
        return False
    if others := top - SPLIT_NAMES.keys():
        what = "loose images" if "" in others else "other folders of images"
        raise InputError(f"{root} has {what} beside its splits. Move them into one of: {', '.join(SPLIT_NAMES)}.")
    return True


def _source(root: Path, files: list[Parts], columns: dict[str, list[str | None]]) -> Source:
    names = ["/".join(parts) for parts in files]
    try:
        table = pa.table({"id": names, **columns, _role(files[0]): names})
    except UnicodeError:
        raise InputError(f"{root} holds a file or folder whose name is not UTF-8. Rename it.") from None
    return Source(table, names, root.absolute())
