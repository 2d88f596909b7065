"""A model that lacks some records need not fail on them, so a suppression is tracked apart from their removal."""

from collections.abc import Iterable

from .gate import Verdict
from .goals import Goal
from .guarantees import GuaranteeKind
from .requests import Request, RequestState, id_ranges
from .snapshot import Snapshot
from .triggers import since_retraining
from .versions import Version


def served_by(version: Version, requests: Iterable[Request], snapshot: Snapshot) -> list[Request]:
    """The requests that the version answers. A suppression needs it, or an ancestor, to have been judged on it."""
    judged = {request_id for ancestor in snapshot.ancestry(version) for request_id in ancestor.requests}
    excluded = set(version.excludes)
    return [
        request
        for request in requests
        if request.id in excluded and (request.goal is not Goal.SUPPRESS or request.id in judged)
    ]


def lost_suppression(snapshot: Snapshot) -> str | None:
    """Why a model that is trained now needs a reviewer, if it does. That lasts until one accepts such a model."""
    lost = {request.id for request in snapshot.in_state(RequestState.DATA_ERASED)}
    for live in filter(None, (snapshot.champion, snapshot.challenger)):
        for version in since_retraining(live, snapshot.versions):
            if version.goal is Goal.SUPPRESS and not _is_exact(version):
                lost |= set(version.requests)
    lost &= {request.id for request in snapshot.requests if request.goal is Goal.SUPPRESS}
    for version in snapshot.versions.values():
        # Training from scratch was shown to be enough for these.
        if version.goal is Goal.SUPPRESS and _is_exact(version) and version.verdict is Verdict.PASS:
            lost -= set(version.requests)
    if not lost:
        return None
    return (
        f"The goal of {id_ranges(lost)} is to suppress. A model that is trained again may do well on such records, "
        "and none is left to test that on."
    )


def _is_exact(version: Version) -> bool:
    return version.guarantee.kind is GuaranteeKind.EXACT
