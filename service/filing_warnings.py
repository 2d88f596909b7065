"""Why requests that were just filed may match less than was meant."""

from collections.abc import Iterator, Sequence

from ..backends.workspace import Workspace
from ..domain import schema
from ..domain.goals import Goal
from ..domain.manifest import Manifest, shard_file
from ..domain.requests import RequestKind
from .near_misses import hint_for, hint_lines
from .requests import Filed, client_names

_CLIENTS_SHOWN = 20


def filing_warnings(workspace: Workspace, filed: Sequence[Filed], goal: Goal | None = None) -> Iterator[str]:
    """`goal` is the one that was asked for, if any. No warning holds an identity."""
    for request in (entry.request for entry in filed if goal and entry.request.goal is not goal):
        yield f"{request.id} keeps its goal, {request.goal}. To change it, refuse the request and file it again."
    near = {entry.request.id: hint_for(entry.request.kind, entry.near_miss) for entry in filed if entry.near_miss}
    yield from hint_lines(near)

    manifest, kinds = Manifest.read(workspace.shards), {entry.request.kind for entry in filed}
    roles, clients = set(manifest.ingestion.roles), client_names(workspace, manifest)
    if kinds & {RequestKind.SUBJECT, RequestKind.RECORD} and not {schema.ID, schema.SUBJECT} & roles:
        yield "The data had no id or subject column, so only the ids that Rescind made up can match."
    elif RequestKind.SUBJECT in kinds and schema.SUBJECT not in roles:
        yield "The data had no subject column, so a subject matches only the one record with that id."
    for request in (entry.request for entry in filed if entry.is_new and entry.request.kind is RequestKind.CLIENT):
        if shard_file(request.selector.key) not in clients:
            names = ", ".join([*clients.values()][:_CLIENTS_SHOWN])
            known = f"There are: {names}{', ...' * (len(clients) > _CLIENTS_SHOWN)}."
            yield f"{request.id} names no client that trains, so only test or public records can match. {known}"
