"""What a run leaves in Prefect for people to read: a summary, and a colour that tells the truth."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas import FlowRun
from prefect.runtime import flow_run as current_run
from prefect.states import Failed

_failures: dict[UUID, str] = {}


def leave_summary(title: str, facts: Mapping[str, object]) -> None:
    """The facts must be Rescind's own words, since they are read as Markdown and kept for good."""
    lines = [f"- **{name}:** {value}" for name, value in facts.items() if value not in (None, "")]
    create_markdown_artifact("\n".join([f"## {title}", "", *lines]), description=title)


def note_failed_gate(message: str) -> None:
    """The flow still returns its result to its caller, and `show_failed_gate` then marks the run."""
    _failures[UUID(current_run.id)] = message


def show_failed_gate(flow: Any, flow_run: FlowRun, state: Any) -> None:
    """For a flow's `on_completion`."""
    if message := _failures.pop(flow_run.id, None):
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(flow_run.id, Failed(name="GateFailed", message=message), force=True)
