"""A reviewer's decision on a version. It needs no client and no server."""

import getpass
from pathlib import Path

from ..backends.workspace import Workspace
from ..domain.versions import Version
from ..service.requests import without_identities
from ..service.review_pages import publish_review, review_version
from ..tasks.context import Run
from ..tasks.purge.verify import refuse_if_data_is_back
from ..tasks.release import promote as promoting
from .services import Folder


def review(folder: Folder, version: int | None = None, out: Folder | None = None) -> Path:
    """Write the page to decide from, by default for the challenger, else the champion. Returns where it is."""
    return review_version(Workspace.open(folder), version, None if out is None else Path(out))[1]


def promote(folder: Folder, version: int, reason: str | None = None, by: str | None = None) -> Version:
    """Make it the champion, retire the versions that saw the data it has forgotten, and close those requests."""
    with Run.open(str(folder)) as run:
        refuse_if_data_is_back(run)
        promoting.promote(run, run.ledger.version(version), *_decision(run, reason, by))
        return _settled(run, version, "Promote")


def reject(folder: Folder, version: int, reason: str | None = None, by: str | None = None) -> Version:
    """Delete the challenger's weights. Its requests wait for the next `erase`, which retrains."""
    with Run.open(str(folder)) as run:
        refuse_if_data_is_back(run)
        promoting.reject(run, run.ledger.version(version), *_decision(run, reason, by))
        return _settled(run, version, "Reject")


def _decision(run: Run, reason: str | None, by: str | None) -> tuple[str | None, str]:
    """Why and who. By default the reviewer is the user who is logged in."""
    return without_identities(run.workspace, (reason or "").strip() or None), (by or "").strip() or getpass.getuser()


def _settled(run: Run, number: int, verb: str) -> Version:
    promoting.reconcile.fn(run)
    promoting.record_model.fn(run, f"{verb} version {number}")
    publish_review(run.workspace, run.registry, version := run.ledger.version(number))
    return version
