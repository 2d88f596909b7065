"""How every run that changes a version ends: promote, retire, close, publish and record."""

from ...backends import versioning
from ...domain.lifecycle import Transition, requests_to_close, versions_to_retire
from ...domain.params.timing import as_trained
from ...domain.requests import id_ranges
from ...domain.versions import Status
from ...domain.withholding import publishable
from ...service.decisions import promote
from ...service.receipts import issue_receipts
from ...service.review_pages import publish_review, republish_decided
from ..context import Run, step, tell
from ..purge.models import Models


@step
def finish_release(run: Run, message: str | None, number: int | None = None) -> None:
    """`message` is for the workspace's git history, and None leaves that to DVC. `number` is the version at issue."""
    reconcile.fn(run)
    snapshot = run.ledger.snapshot()
    if version := snapshot.newest_live if number is None else snapshot.versions[number]:
        publish_review(run.workspace, run.registry, version)
    republish_decided(run.workspace, run.registry)
    if message is not None:
        record_model(run, message)


@step
def reconcile(run: Run) -> None:
    """Make the workspace agree with the ledger. It is safe to repeat, so it also finishes what a crash cut short."""
    promote_if_allowed(run)
    retire_exposed_versions(run)
    close_requests(run)
    write_metrics(run)


def promote_if_allowed(run: Run) -> None:
    if (challenger := run.ledger.snapshot().challenger) and challenger.promotes_itself:
        promote(run.ledger, challenger.number, "automatic", None)
        tell(f"Promoted version {challenger.number}, as the policy allows.")


def retire_exposed_versions(run: Run) -> None:
    for version in versions_to_retire(run.ledger.snapshot()):
        run.ledger.set_status(version, Status.RETIRED)
        tell(f"Retired version {version.number}, and deleted its weights.")
    Models(run).delete_unkept()


def close_requests(run: Run) -> None:
    """Call once the versions are deleted. Only then is it true that no stored model has seen the data."""
    with run.ledger.transaction():
        snapshot = run.ledger.snapshot()
        number = snapshot.champion.number if snapshot.champion else None
        closed = run.ledger.move(requests_to_close(snapshot), Transition.CLOSE, {"version": number}, version=number)
        issue_receipts(run.workspace, closed, run.params.issuer)
    if closed:
        tell(f"Closed {id_ranges(request.id for request in closed)}, each with a signed receipt.")


def write_metrics(run: Run) -> None:
    if champion := run.ledger.snapshot().champion:
        metrics = publishable(champion).audit["utility"]["metrics"]
        measured = {part: metrics[part] for part in ("retain", "test")}
        run.workspace.write_metrics("model", {"version": champion.number, **measured, "clients": champion.by_client})
        trained = next(
            version for version in run.ledger.snapshot().ancestry(champion) if version.curve or not version.parent
        )
        run.workspace.write_metrics("training", list(trained.curve))


def record_model(run: Run, message: str) -> None:
    """Tell DVC that the model is current, unless params.yaml has moved on since it was trained."""
    newest = run.ledger.snapshot().newest_live
    if newest and as_trained(run.params, newest.params) == run.params:
        versioning.record(run.workspace, ("ingest", "validate", "train"), message)
        versioning.push(run.workspace)
