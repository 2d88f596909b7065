"""Training from scratch removes records, and does not make a model fail on them. It may undo a suppression."""

from ..backends.ledger import Ledger
from ..domain.goals import Goal
from ..domain.guarantees import GuaranteeKind
from ..domain.requests import RequestState, id_ranges
from ..domain.triggers import since_rebuild


def lost_suppression(ledger: Ledger) -> str | None:
    """Why a model trained from scratch now needs a reviewer, if it does."""
    newest, versions = ledger.newest_live(), {version.number: version for version in ledger.versions()}
    line = since_rebuild(newest, versions) if newest else []
    lost = {
        request
        for version in line
        if version.goal is Goal.SUPPRESS and version.guarantee.kind is not GuaranteeKind.EXACT
        for request in version.requests
    }
    lost |= {one.id for one in ledger.requests(RequestState.DATA_ERASED) if one.model_version is None}
    lost &= {one.id for one in ledger.requests() if one.goal is Goal.SUPPRESS}
    if not lost:
        return None
    return (
        f"The goal of {id_ranges(lost)} is to suppress. A model that is trained again may do well on such records "
        "again, and none is left to test that on."
    )
