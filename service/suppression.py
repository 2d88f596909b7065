"""A model that lacks some records need not fail on them, so a suppression is tracked apart from their removal."""

from ..backends.ledger import Ledger
from ..domain.gate import Verdict
from ..domain.goals import Goal
from ..domain.guarantees import GuaranteeKind
from ..domain.requests import Request, RequestState, id_ranges
from ..domain.triggers import since_retraining
from ..domain.versions import Status, Version


def served_by(champion: Version, waiting: list[Request], ledger: Ledger) -> list[Request]:
    """A suppression is served only by a version that was judged on it, or by a descendant of one."""
    versions, version, judged = {one.number: one for one in ledger.versions()}, champion, set()
    while version is not None:
        judged |= set(version.requests)
        version = versions.get(version.parent or 0)
    return [
        one for one in waiting if one.id in champion.excludes and (one.goal is not Goal.SUPPRESS or one.id in judged)
    ]


def lost_suppression(ledger: Ledger) -> str | None:
    """Why a model that is trained now needs a reviewer, if it does. That lasts until one accepts such a model."""
    versions = {version.number: version for version in ledger.versions()}
    live = [one for one in versions.values() if one.status in (Status.CHAMPION, Status.CHALLENGER)]
    made_to_fail = [one for newest in live for one in since_retraining(newest, versions) if one.goal is Goal.SUPPRESS]
    lost = {request for one in made_to_fail if not _is_exact(one) for request in one.requests}
    lost |= {request.id for request in ledger.requests(RequestState.DATA_ERASED)}
    lost &= {request.id for request in ledger.requests() if request.goal is Goal.SUPPRESS}
    for version in versions.values():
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
