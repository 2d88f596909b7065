"""File the requests that arrive as files in the inbox. A file's name may be a person's, so none is logged."""

import shutil
import time
from datetime import date
from pathlib import Path
from uuid import uuid4

from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.manifest import Manifest
from ..domain.progress import progress
from .filing_warnings import filing_warnings
from .request_files import import_requests
from .requests import Filed

QUIET_SECONDS = 5
"""A file that changed more recently may still be being written."""
_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload")


def read_inbox(workspace: Workspace) -> list[Filed]:
    """A file is deleted once its requests are in the ledger. One that cannot be read is set aside, with the reason."""
    workspace.inbox.mkdir(mode=0o700, exist_ok=True)
    (workspace.inbox / ".gitignore").write_text("*\n")
    reading = workspace.inbox / ".reading"
    for path in filter(_is_complete, sorted(workspace.inbox.iterdir())):
        # Moved first, so that a new file of the same name is not deleted unread.
        (folder := reading / uuid4().hex).mkdir(parents=True)
        path.rename(folder / path.name)
    filed = []
    for path in sorted(reading.glob("*/*"), key=lambda path: path.stat().st_mtime):
        # An error of the workspace must not pass for the file's: it waits where it is, and is tried again.
        _ = Manifest.read(workspace.shards), workspace.pseudonym, workspace.ledger
        arrived = min(date.fromtimestamp(path.stat().st_mtime), date.today())
        try:
            filed += import_requests(workspace, path, arrived)
        except InputError as error:
            workspace.unreadable_requests.mkdir(exist_ok=True)
            kept = path.parent.rename(workspace.unreadable_requests / path.parent.name)
            (kept / f"{path.name}.why.txt").write_text(f"{error}\n".replace(str(path), path.name), errors="replace")
        else:
            shutil.rmtree(path.parent)
    for line in filing_warnings(workspace, filed) if filed else ():
        progress.warning("%s", line)
    return filed


def _is_complete(path: Path) -> bool:
    hidden = path.name.startswith((".", "~$")) or path.suffix.lower() in _UNFINISHED
    return path.is_file() and not hidden and abs(time.time() - path.stat().st_mtime) >= QUIET_SECONDS
