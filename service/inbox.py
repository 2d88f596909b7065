"""File the requests that arrive as files in the inbox. A file's name may be a person's, so none is logged."""

import os
import shutil
import stat
import time
from datetime import date
from pathlib import Path
from uuid import uuid4

from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.manifest import Manifest
from ..domain.progress import progress
from .filing_warnings import filing_warnings
from .requests import Filed

QUIET_SECONDS = 5
"""A file that changed more recently may still be being written."""
_READING = ".reading"
_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload")


def read_inbox(workspace: Workspace) -> list[Filed]:
    """A file is deleted once its requests are in the ledger. One that cannot be read is set aside, with the reason."""
    workspace.inbox.mkdir(mode=0o700, exist_ok=True)
    (workspace.inbox / ".gitignore").write_text("*\n")
    reading = workspace.inbox / _READING
    for path in filter(_is_complete, _arrivals(workspace)):
        # Moved first, so that a new file of the same name is not deleted unread.
        (folder := reading / uuid4().hex).mkdir(parents=True)
        path.rename(folder / path.name)
    filed = []
    for path in sorted(reading.glob("*/*"), key=lambda path: path.lstat().st_mtime):
        # An error of the workspace must not pass for the file's: it waits where it is, and is tried again.
        _ = Manifest.read(workspace.shards), workspace.pseudonym, workspace.ledger
        try:
            filed += _import(workspace, path)
        except InputError as error:
            workspace.unreadable_requests.mkdir(exist_ok=True)
            kept = path.parent.rename(workspace.unreadable_requests / path.parent.name)
            (kept / f"{path.name[:60]}.why.txt").write_text(
                f"{error}\n".replace(str(path), path.name), errors="replace"
            )
        else:
            shutil.rmtree(path.parent)
    for line in filing_warnings(workspace, filed) if filed else ():
        progress.warning("%s", line)
    return filed


def waiting_files(workspace: Workspace) -> int:
    """How many files in the inbox and its subfolders have not been read yet."""
    return len([*_arrivals(workspace), *(workspace.inbox / _READING).glob("*/*")])


def _import(workspace: Workspace, path: Path) -> list[Filed]:
    from .request_files import import_requests, read_requests

    if not stat.S_ISREG((found := path.lstat()).st_mode):
        raise InputError(f"{path} is a link or another special file. Put the file itself in the inbox.")
    try:
        arrived = min(date.fromtimestamp(found.st_mtime), date.today())
        read_requests(path, arrived)
    except InputError:
        raise
    except Exception as error:  # whatever one file does to a reader, the others must still be filed
        raise InputError(f"{path} cannot be read ({type(error).__name__}). Save it again as CSV.") from error
    return import_requests(workspace, path, arrived)


def _arrivals(workspace: Workspace) -> list[Path]:
    found = []
    for folder, subfolders, names in os.walk(workspace.inbox):
        links = [name for name in subfolders if Path(folder, name).is_symlink()]
        subfolders[:] = [
            name for name in subfolders if name[0] != "." and Path(folder, name) != workspace.unreadable_requests
        ]
        found += [Path(folder, name) for name in (*names, *links) if not name.startswith((".", "~$"))]
    return sorted(found)


def _is_complete(path: Path) -> bool:
    return path.suffix.lower() not in _UNFINISHED and abs(time.time() - path.lstat().st_mtime) >= QUIET_SECONDS
