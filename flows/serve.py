"""Keep a workspace served: erase on a schedule or when a date is near, read the inbox, and announce what happens."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack
from contextvars import Context, copy_context
from datetime import date, datetime
from functools import partial
from typing import Any

from prefect import flow
from prefect.events import emit_event

from ..backends.params_file import read_params
from ..backends.prefect.deployments import Deployments, event_resource
from ..backends.prefect.server import prefect_server
from ..backends.ray.runtime import ray_runtime
from ..backends.webhook import webhook_url
from ..backends.workspace import Workspace
from ..domain.errors import CheckFailed, InputError
from ..domain.keyed import digest_of
from ..domain.params import Params
from ..domain.params.schedule import ScheduleParams
from ..domain.progress import progress
from ..domain.requests import id_ranges
from ..domain.sites import Role
from ..service.deadlines import urgent
from ..service.desk import Desk
from ..service.inbox import read_inbox
from ..service.notifications import announce, announce_promotion, announce_tickets
from ..service.status import comparison_due
from ..tasks.comparison.triggered import DUE_EVENT, emit_due
from ..tasks.residence import residing
from .compare import triggered_compare_flow
from .services import Folder
from .worker import WAIT_FOR_OTHER_RUN, Worker, erase_noting_failure, trying

PROMOTED_EVENT = "rescind.model.promoted"


Front = Callable[[Desk, Mapping[str, Worker]], Awaitable[None]]
"""Answers callers for as long as the service runs. The workers are by the id of their workspace."""


def serve(folder: Folder, others: Sequence[Folder] = (), front: Front | None = None) -> None:
    """Runs until it is interrupted. `schedule` is read once; every run reads the other params anew."""
    workspaces = [Workspace.open(one) for one in (folder, *others)]
    desk, url, params = Desk(workspaces), webhook_url(), [read_params(one.params_file) for one in workspaces]
    is_resident = front is not None or any(one.schedule.immediately for one in params)
    with ExitStack() as stack:
        servers = []
        for workspace in workspaces:
            stack.enter_context(workspace.served())
            servers.append(stack.enter_context(prefect_server(workspace, schedules=True)))
        uses_ray = is_resident and _start_ray(stack, workspaces, params)
        workers, duties = {}, []
        for workspace, own, server in zip(workspaces, params, servers, strict=True):
            stack.enter_context(server.connected())
            if is_resident:
                residence = stack.enter_context(residing(workspace, uses_ray=uses_ray))
                workers[workspace.id] = stack.enter_context(Worker(residence).running())
            # Each keeps the context in which its own Prefect server is the connected one.
            duties.append(
                (partial(_keep_schedule, desk, workspace, own, url, workers.get(workspace.id)), copy_context())
            )
        asyncio.run(_until_one_ends([*duties, *([(partial(front, desk, workers), copy_context())] if front else ())]))


def _start_ray(stack: ExitStack, workspaces: Sequence[Workspace], params: Sequence[Params]) -> bool:
    """Returns whether this process has a Ray of its own, which only a workspace that is served alone gets."""
    on_ray = (
        one.pool
        for one, workspace in zip(params, workspaces, strict=True)
        if (one.sites.transport if workspace.role is Role.COORDINATOR else one.pool.backend) == "ray"
    )
    addresses = {pool.address for pool in on_ray if pool.address or len(params) == 1}
    if len(addresses) > 1:
        raise InputError("One service can join only one Ray cluster. Give the workspaces the same pool.address.")
    for address in addresses:
        stack.enter_context(ray_runtime(address, workspaces[0].spill))
    return None in addresses


@flow(name="scheduled erase", flow_run_name="Scheduled erasure", persist_result=False)
def scheduled_erase_flow(workspace: str) -> None:
    """Waits for a run that is at work, and leaves any failure in the ledger."""
    if erase_noting_failure(Workspace.open(workspace)).failed:
        raise CheckFailed("No result passed the gate. See `rescind status`.")


@flow(name="scheduled compare", flow_run_name="Scheduled comparison", persist_result=False)
def scheduled_compare_flow(workspace: str) -> None:
    """Waits for the erasure that triggered it, which may have compared already."""
    with Workspace.open(workspace).locked(WAIT_FOR_OTHER_RUN):
        triggered_compare_flow(workspace)


async def _until_one_ends(duties: Sequence[tuple[Callable[[], Any], Context]]) -> None:
    tasks = [asyncio.create_task(duty(), context=context) for duty, context in duties]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _keep_schedule(
    desk: Desk, workspace: Workspace, params: Params, url: str | None, worker: Worker | None
) -> None:
    schedule = params.schedule
    deployments = Deployments(workspace, params.servers.work_pool, min(schedule.poll_seconds, 10))
    erase = await deployments.on_schedule(scheduled_erase_flow, schedule.cron, schedule.timezone)
    await deployments.on_event(scheduled_compare_flow, DUE_EVENT)
    progress.info("Serving. The next scheduled run is at %s", schedule.next_run(datetime.now()).isoformat(" "))

    async def watch() -> None:
        triggered: set[tuple[date, str]] = set()
        while True:
            now = datetime.now()
            await asyncio.to_thread(_read_inbox, workspace)
            with trying():
                pressing = [one.id for one in urgent(await asyncio.to_thread(workspace.ledger.requests), schedule, now)]
                if pressing and not (worker and schedule.immediately):
                    # Once a day, since a request that cannot be served stays urgent.
                    await deployments.run_now(erase, digest_of([pressing, str(now.date())]))
            await asyncio.to_thread(_announce, desk, workspace, schedule, url, triggered)
            await asyncio.sleep(schedule.poll_seconds)

    await _until_one_ends([(watch, copy_context()), (deployments.work, copy_context())])


def _read_inbox(workspace: Workspace) -> None:
    with trying():
        if new := [filed.request.id for filed in read_inbox(workspace) if filed.is_new]:
            progress.info("Filed %s from the inbox", id_ranges(new))


def _announce(
    desk: Desk, workspace: Workspace, schedule: ScheduleParams, url: str | None, triggered: set[tuple[date, str]]
) -> None:
    ledger, now = workspace.ledger, datetime.now()
    with trying():
        trigger = comparison_due(ledger, read_params(workspace.params_file))
        if trigger and (now.date(), trigger) not in triggered:
            triggered.add((now.date(), trigger))
            emit_due(workspace, trigger)
    with trying():
        announce_promotion(
            ledger, "Prefect", lambda body: emit_event(PROMOTED_EVENT, event_resource(workspace), payload=body)
        )
    with trying():
        if url:
            announce(desk, workspace, url, schedule, now)
    with trying():
        if url and workspace is desk.home:
            announce_tickets(desk, url)
