"""Resolve the open requests to records, and to the model that must forget them."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...algorithms.federation.deletion import count_matches
from ...algorithms.federation.scope import Scope
from ...backends.versioning import delete_old_data
from ...domain.errors import InputError
from ...domain.gate import Verdict
from ...domain.goals import Goal
from ...domain.progress import progress
from ...domain.requests import Request, RequestState, Selector
from ...domain.versions import Status, Version
from ..context import Run, step


@dataclass(frozen=True)
class Batch:
    erasing: tuple[Request, ...]
    records: Mapping[str, int]
    """How many stored records each open request matches."""
    unmatched: tuple[Request, ...]
    deferred: tuple[Request, ...]
    """They share records with a held request, so they stay open."""
    waiting: tuple[Request, ...]
    """Their data is purged, and the champion has still seen it."""
    parent: Version | None
    scope: Scope
    excludes: tuple[str, ...]
    """What the new version will exclude. Held and deferred requests too: no training may use their records."""
    goal: Goal
    postponed: tuple[Request, ...]
    """To be suppressed by a second version, once this one has unlearned the records with the other goal."""
    unsound_start: str | None
    """Why nothing may be built on the parent's weights."""

    @property
    def selectors(self) -> frozenset[Selector]:
        return frozenset(request.selector for request in self.erasing)


@step
def resolve_requests(run: Run) -> Batch:
    progress.info("Resolving the requests")
    requests = run.ledger.requests()
    parent = run.ledger.newest_live()
    opened, held = ([one for one in requests if one.state is state] for state in (RequestState.OPEN, RequestState.HELD))
    replies = run.everywhere(
        count_matches, selectors={one.selector for one in (*opened, *held)}, held={one.selector for one in held}
    )
    records = sum((reply.records for reply in replies), Counter())
    on_hold = sum((reply.on_hold for reply in replies), Counter())

    unseen = set(parent.excludes) if parent else set()
    excluded = [one for one in requests if one.blocks_training or one.id in unseen]
    seen = [one for one in excluded if one.id not in unseen and records[one.selector]]
    ready = [one for one in opened if records[one.selector] and not on_hold[one.selector]]
    waiting = tuple(one for one in requests if one.state is RequestState.DATA_ERASED)
    unsound = parent and _why_unsound(run, parent, waiting)
    # With no model to work on there is only data to delete, whatever the goals.
    to_suppress = [] if not parent or (unsound and parent.is_imported) else _suppressible(run, ready)
    only_suppressing = ready and to_suppress == ready and not unsound and all(one.goal is Goal.SUPPRESS for one in seen)
    postponed = () if only_suppressing else tuple(to_suppress)
    erasing = tuple(one for one in ready if one not in postponed)
    # A model can be made to fail on records that it was never trained on.
    forget = frozenset(one.selector for one in (*seen, *(erasing if only_suppressing else ())))
    batch = Batch(
        erasing=erasing,
        records={one.id: records[one.selector] for one in opened},
        unmatched=tuple(one for one in opened if not records[one.selector]),
        deferred=tuple(one for one in opened if on_hold[one.selector]),
        waiting=waiting,
        parent=parent,
        scope=Scope(frozenset(one.selector for one in excluded) - forget, forget),
        excludes=tuple(one.id for one in excluded),
        goal=Goal.SUPPRESS if only_suppressing else Goal.MATCH_RETRAIN,
        postponed=postponed,
        unsound_start=unsound,
    )
    if ready and not parent and run.params.imports_model:
        raise InputError(
            "The pretrained model needs these records to unlearn them. Register it first: `rescind train`."
        )
    if ready and parent and awaits_final_decision(parent):
        raise InputError(
            f"Version {parent.number} waits for a decision. A new erasure would take its place, and with no retraining "
            "to fall back on, rejecting that would lose both. Promote or reject it first."
        )
    if parent and ready and not parent.is_imported and not run.federation.within(batch.scope).count():
        raise InputError(
            "These requests leave no record to train on, so no model can be made and nothing was changed. "
            "To erase everything, delete the workspace. To go on without one of them, `rescind request refuse` it."
        )
    return batch


def awaits_final_decision(version: Version) -> bool:
    return version.is_imported and version.status is Status.CHALLENGER


def _why_unsound(run: Run, parent: Version, waiting: Sequence[Request]) -> str | None:
    if any(request.id not in parent.excludes for request in waiting):
        return "the model has seen records that are already purged"
    if any(request.goal is Goal.SUPPRESS and request.model_version is None for request in waiting):
        return "a suppression was rejected, and its records are purged"
    if not parent.is_imported and parent.ingestion != run.shards.manifest.ingestion.id:
        return "the data was split again or added to since the model was trained"
    return f"version {parent.number} failed its gate" if parent.verdict is Verdict.FAIL else None


def _suppressible(run: Run, ready: Sequence[Request]) -> list[Request]:
    """The requests to suppress that have a training record to work with, which no other request erases first."""
    others = frozenset(one.selector for one in ready if one.goal is not Goal.SUPPRESS)
    return [
        one
        for one in ready
        if one.goal is Goal.SUPPRESS
        and run.federation.within(Scope(others, frozenset({one.selector}))).forget_clients()
    ]


@step
def mark_unmatched(run: Run, batch: Batch) -> None:
    """Not while the champion has seen records that were purged earlier, which may have been theirs."""
    still_waiting = {request.id for request in run.ledger.requests(RequestState.DATA_ERASED)}
    if not batch.unmatched or still_waiting & {request.id for request in batch.waiting}:
        return
    delete_old_data(run.workspace)
    # An ingestion that was killed may have left their records here.
    shutil.rmtree(run.workspace.staging, ignore_errors=True)
    run.ledger.change_requests(batch.unmatched, "unmatched", state=RequestState.UNMATCHED, records=0)


@step
def commit_without_model(run: Run, batch: Batch) -> None:
    """Before any training there is only data to delete. From here on, a later run would finish the job."""
    detail = {"data_before": run.shards.digest}
    with run.ledger.transaction():
        for request in batch.erasing:
            run.ledger.change_request(request, "resolved", detail, records=batch.records[request.id])
