"""A reviewer's decision on a version. It needs no client and no server, unless a comparison falls due."""

import getpass
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..backends.ledger import Ledger
from ..backends.workspace import Workspace
from ..domain.errors import RescindError, RunFailed
from ..domain.requests import RequestState
from ..domain.versions import Version
from ..service import decisions
from ..service.requests import without_identities
from ..service.review_pages import review_version
from ..tasks.context import Run
from ..tasks.purge.verify import refuse_if_data_is_back
from ..tasks.release.finish import finish_release
from .compare import compare_if_due
from .services import Folder


@dataclass(frozen=True)
class Promotion:
    version: Version
    closed: Sequence[str]
    """The requests that it closed."""
    offered: Version | None
    """The retrained challenger of a comparison that fell due."""


def review(folder: Folder, version: int | None = None, out: Folder | None = None) -> Path:
    """Write the page to decide from, by default for the challenger, else the champion. Returns where it is."""
    return review_version(Workspace.open(folder), version, None if out is None else Path(out))[1]


def promote(folder: Folder, version: int, reason: str | None = None, by: str | None = None) -> Version:
    """Make it the champion, retire the versions that saw the data it has forgotten, and close those requests.

    If a comparison with retraining then falls due, it runs and its model becomes the challenger.
    """
    return promote_and_report(folder, version, reason, by).version


def promote_and_report(folder: Folder, version: int, reason: str | None = None, by: str | None = None) -> Promotion:
    """Like `promote`, and it returns all that followed."""
    workspace = Workspace.open(folder)
    with workspace.locked():
        waiting = {request.id for request in workspace.ledger.requests(RequestState.DATA_ERASED)}
        champion = decide(folder, decisions.promote, version, reason, by)
        closed = [request.id for request in workspace.ledger.requests(RequestState.CLOSED) if request.id in waiting]
        try:
            return Promotion(champion, closed, compare_if_due(folder))
        except RescindError as error:
            raise RunFailed(
                f"Version {version} is the champion, but the comparison with retraining that fell due stopped. {error}"
            ) from error


def reject(folder: Folder, version: int, reason: str | None = None, by: str | None = None) -> Version:
    """Delete the challenger's weights. Its requests wait for the next `erase`, which retrains."""
    return decide(folder, decisions.reject, version, reason, by)


def decide(
    folder: Folder,
    decision: Callable[[Ledger, int, str | None, str], None],
    number: int,
    reason: str | None,
    by: str | None,
    seen: str | None = None,
) -> Version:
    """By default the reviewer is the user who is logged in. `seen` is the `review_state` that they decided on."""
    with Run.open(str(folder)) as run:
        decisions.check_not_stale(run.ledger, number, seen)
        refuse_if_data_is_back(run)
        # If MLflow is down, this stops the decision before the ledger has it.
        run.registry.aliases()
        reason = without_identities(run.workspace, (reason or "").strip() or None)
        decision(run.ledger, number, reason, (by or "").strip() or getpass.getuser())
        finish_release.fn(run, f"{decision.__name__.capitalize()} version {number}", number)
        return run.ledger.version(number)
