"""Resolve the open requests to records, and to the model that must forget them."""

from dataclasses import replace

from ...algorithms.federation.scope import Scope
from ...domain.batching import Batch, make_batch
from ...domain.errors import InputError
from ...domain.progress import progress
from ...domain.requests import RequestState, Selector, id_ranges
from ..context import Run, step, tell


@step
def resolve_requests(run: Run) -> Batch:
    progress.info("Resolving the requests")
    snapshot = run.ledger.snapshot()
    held = {request.selector for request in snapshot.in_state(RequestState.HELD)}
    opened = {request.selector for request in snapshot.in_state(RequestState.OPEN)}

    def has_training_record(selector: Selector, others: frozenset[Selector]) -> bool:
        return bool(run.federation.within(Scope(others, frozenset({selector}))).forget_clients())

    matches = run.match(opened | held, held)
    batch = make_batch(snapshot, matches, run.ingestion_id, has_training_record)
    if run.remote and batch.parent and batch.selectors & {*map(run.remote.selector_of, run.remote.roster.lost)}:
        batch = replace(batch, unsound_start="a site has left with its records")
    groups = {
        "To erase": batch.erasing,
        "Matching nothing": batch.unmatched,
        "Sharing records with a hold": batch.deferred,
    }
    tell(
        " ".join(f"{what}: {id_ranges(one.id for one in group)}." for what, group in groups.items() if group)
        or "No request is open."
    )
    if batch.removes_records:
        _check_a_model_can_follow(run, batch)
    return batch


def scope_of(run: Run, batch: Batch) -> Scope:
    """Most absent records were purged long ago, and the clients need not hear of those again."""
    return Scope(frozenset(+run.match(batch.absent).records), batch.forget)


def _check_a_model_can_follow(run: Run, batch: Batch) -> None:
    if not batch.parent and run.params.imports_model:
        raise InputError(
            "The pretrained model needs these records to unlearn them. Register it first: `rescind train`."
        )
    if batch.parent and not batch.parent.is_imported and not run.federation.within(scope_of(run, batch)).count():
        raise InputError(
            "These requests leave no record to train on, so no model can be made and nothing was changed. "
            "To erase everything, delete the workspace. To go on without one of them, `rescind request refuse` it."
        )
