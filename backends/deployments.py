"""Prefect deployments, run one at a time, each in a process of its own."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.events import DeploymentEventTrigger
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType


class Deployments:
    def __init__(self, parameters: Mapping[str, Any], poll_seconds: float) -> None:
        self._parameters = dict(parameters)
        self._runner = Runner("rescind", query_seconds=poll_seconds, limit=1)

    async def on_schedule(self, flow: Flow, cron: str, timezone: str) -> UUID:
        return await self._add(flow, schedule=Cron(cron, timezone=timezone))

    async def on_event(self, flow: Flow, event: str) -> UUID:
        return await self._add(flow, triggers=[DeploymentEventTrigger(expect={event})])

    async def run_now(self, deployment: UUID, key: str) -> None:
        """Does nothing if it was called with this key before."""
        async with get_client() as client:
            await client.create_flow_run_from_deployment(deployment, idempotency_key=key)

    async def work(self) -> None:
        """Until it is cancelled, or the process gets SIGTERM."""
        await self._runner.start()

    async def _add(self, flow: Flow, **when: Any) -> UUID:
        deployment = await flow.ato_deployment(
            "rescind", parameters=self._parameters, paused=False, entrypoint_type=EntrypointType.MODULE_PATH, **when
        )
        return await self._runner.aadd_deployment(deployment)
