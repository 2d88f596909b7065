"""Keep a workspace served: erase on a schedule or when a date is near, read the inbox, and announce what happens."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from uuid import UUID

from prefect import flow
from prefect.events import emit_event

from ..backends.params_file import read_params
from ..backends.prefect.deployments import Deployments, event_resource
from ..backends.prefect.server import prefect_server
from ..backends.webhook import webhook_url
from ..backends.workspace import Workspace
from ..domain.errors import CheckFailed, RescindError
from ..domain.keyed import digest_of
from ..domain.params.schedule import ScheduleParams
from ..domain.progress import progress
from ..domain.requests import RUN_FAILED, RequestState, id_ranges
from ..service.deadlines import urgent
from ..service.inbox import read_inbox
from ..service.notifications import announce, announce_promotion
from ..service.status import comparison_due
from ..tasks.comparison.triggered import DUE_EVENT, emit_due
from ..tasks.data.ingest import check_settings_unchanged
from .compare import triggered_compare_flow
from .erase import erase_flow
from .services import Folder

PROMOTED_EVENT = "rescind.model.promoted"
_WAIT_FOR_OTHER_RUN = 3600


def serve(folder: Folder) -> None:
    """Runs until it is interrupted. `schedule` is read once; every run reads the other params anew."""
    workspace = Workspace.open(folder)
    params, url = read_params(workspace.params_file), webhook_url()
    with workspace.served(), prefect_server(workspace, schedules=True) as server, server.connected():
        asyncio.run(_serve(workspace, params.schedule, params.servers.work_pool, url))


@flow(name="scheduled erase", persist_result=False)
def scheduled_erase_flow(workspace: str) -> None:
    """Waits for a run that is at work, and leaves any failure in the ledger."""
    place = Workspace.open(workspace)
    try:
        with place.locked(_WAIT_FOR_OTHER_RUN):
            check_settings_unchanged(place, read_params(place.params_file))
            erased = erase_flow(workspace)
    except Exception as error:
        pending = place.ledger.requests(RequestState.OPEN, RequestState.DATA_ERASED)
        place.ledger.annotate(pending, RUN_FAILED, {"reason": _reason(error)})
        raise
    if erased.failed:
        raise CheckFailed("No result passed the gate. See `rescind status`.")


@flow(name="scheduled compare", persist_result=False)
def scheduled_compare_flow(workspace: str) -> None:
    """Waits for the erasure that triggered it, which may have compared already."""
    with Workspace.open(workspace).locked(_WAIT_FOR_OTHER_RUN):
        triggered_compare_flow(workspace)


async def _serve(workspace: Workspace, schedule: ScheduleParams, work_pool: str | None, url: str | None) -> None:
    deployments = Deployments(workspace, work_pool, min(schedule.poll_seconds, 10))
    erase = await deployments.on_schedule(scheduled_erase_flow, schedule.cron, schedule.timezone)
    await deployments.on_event(scheduled_compare_flow, DUE_EVENT)
    progress.info("Serving. The next scheduled run is at %s", schedule.next_run(datetime.now()).isoformat(" "))
    watching = asyncio.create_task(_watch(workspace, schedule, url, deployments, erase))
    working = asyncio.create_task(deployments.work())
    try:
        done, _ = await asyncio.wait((watching, working), return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in (watching, working):
            task.cancel()
        await asyncio.gather(watching, working, return_exceptions=True)


async def _watch(
    workspace: Workspace, schedule: ScheduleParams, url: str | None, deployments: Deployments, erase: UUID
) -> None:
    ledger, triggered = workspace.ledger, set()
    while True:
        now = datetime.now()
        with _trying():
            if new := [filed.request.id for filed in read_inbox(workspace) if filed.is_new]:
                progress.info("Filed %s from the inbox", id_ranges(new))
        with _trying():
            if pressing := [request.id for request in urgent(ledger.requests(), schedule, now)]:
                # Once a day, since a request that cannot be served stays urgent.
                await deployments.run_now(erase, digest_of([pressing, str(now.date())]))
        with _trying():
            trigger = comparison_due(ledger, read_params(workspace.params_file))
            if trigger and (now.date(), trigger) not in triggered:
                triggered.add((now.date(), trigger))
                emit_due(workspace, trigger)
        with _trying():
            announce_promotion(
                ledger, "Prefect", lambda body: emit_event(PROMOTED_EVENT, event_resource(workspace), payload=body)
            )
        with _trying():
            if url:
                await asyncio.to_thread(announce, ledger, url, schedule, now)
        await asyncio.sleep(schedule.poll_seconds)


@contextmanager
def _trying() -> Iterator[None]:
    """One duty that fails must not keep the others from running."""
    try:
        yield
    except Exception as error:
        progress.warning("%s It will be tried again", _reason(error))


def _reason(error: Exception) -> str:
    """Only Rescind's own messages are known to hold no identity."""
    cause = f" ({error.strerror})" if isinstance(error, OSError) else ""
    return error.one_line if isinstance(error, RescindError) else f"{type(error).__name__}{cause}."
