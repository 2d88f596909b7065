"""A reviewer's decision on a version. It needs no client and no server."""

from pathlib import Path

from ..backends.workspace import Workspace
from ..domain.versions import Version
from ..tasks import promoting
from ..tasks.requests import without_identities
from ..tasks.reviewing import review_version
from ..tasks.run import Run
from .services import Folder


def review(folder: Folder, version: int | None = None, out: Folder | None = None) -> Path:
    """Write the page to decide from, by default for the challenger, else the champion. Returns where it is."""
    return review_version(Workspace.open(folder), version, None if out is None else Path(out))[1]


def promote(folder: Folder, version: int, reason: str | None = None) -> Version:
    """Make it the champion, retire the versions that saw the data it has forgotten, and close those requests."""
    with Run.open(str(folder)) as run:
        promoting.promote(run, run.ledger.version(version), without_identities(run.workspace, reason))
        return _settled(run, version, "Promote")


def reject(folder: Folder, version: int, reason: str | None = None) -> Version:
    """Delete the challenger's weights. Its requests wait for the next `erase`, which retrains."""
    with Run.open(str(folder)) as run:
        promoting.reject(run, run.ledger.version(version), without_identities(run.workspace, reason))
        return _settled(run, version, "Reject")


def _settled(run: Run, number: int, verb: str) -> Version:
    promoting.settle.fn(run)
    promoting.record_model.fn(run, f"{verb} version {number}")
    return run.ledger.version(number)
