"""Prefect deployments. Each run gets a process of its own, from this one or from a work pool's worker."""

import asyncio
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from ...domain.errors import InputError
from .. import QUIET
from ..workspace import Workspace


class Deployments:
    def __init__(self, workspace: Workspace, work_pool: str | None, poll_seconds: float) -> None:
        self._workspace, self._work_pool = workspace, work_pool
        self._runner = Runner("rescind", query_seconds=poll_seconds, limit=1)

    async def on_schedule(self, flow: Flow, cron: str, timezone: str) -> UUID:
        return await self._add(flow, schedule=Cron(cron, timezone=timezone))

    async def on_event(self, flow: Flow, event: str) -> UUID:
        trigger = DeploymentEventTrigger(expect={event}, match=event_resource(self._workspace))  # pyright: ignore[reportArgumentType]
        return await self._add(flow, triggers=[trigger])

    async def run_now(self, deployment: UUID, key: str) -> None:
        """Does nothing if it was called with this key before."""
        async with get_client() as client:
            await client.create_flow_run_from_deployment(deployment, idempotency_key=f"{self._workspace.id}-{key}")

    async def work(self) -> None:
        """Until it is cancelled, or the process gets SIGTERM."""
        await (asyncio.Event().wait() if self._work_pool else self._runner.start())

    async def _add(self, flow: Flow, **when: Any) -> UUID:
        deployment = await flow.ato_deployment(
            f"rescind-{self._workspace.id}",
            parameters={"workspace": str(self._workspace.root)},
            paused=False,
            entrypoint_type=EntrypointType.MODULE_PATH,
            work_pool_name=self._work_pool,
            job_variables={"env": QUIET} if self._work_pool else None,
            **when,
        )
        if self._work_pool is None:
            return await self._runner.aadd_deployment(deployment)
        try:
            async with get_client() as client:
                await client.read_work_pool(self._work_pool)
        except ObjectNotFound:
            raise InputError(
                f"Prefect has no work pool {self._work_pool!r}. Its first worker makes it: "
                "`prefect worker start --pool NAME --type process`."
            ) from None
        return await deployment.aapply()


def event_resource(workspace: Workspace) -> dict[str, str]:
    return {"prefect.resource.id": f"rescind.workspace.{workspace.id}"}
