"""Build the retained data, and delete every stored copy of the rest."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from ...algorithms.core.state_store import StateStore
from ...algorithms.federation.deletion import purge_features, write_retained
from ...algorithms.federation.shards import Shards
from ...backends.ledger.ledger import Fact
from ...backends.tracking.store import is_web_address
from ...backends.validation.retained import validate_retained
from ...backends.versioning import Swept
from ...domain.progress import progress
from ...domain.receipts.compose import ABSENT_NODES, BEHIND_MLFLOW, GONE_NODES, LOST_REMOTES
from ...domain.requests import Request, RequestState, Selector, id_ranges
from ..context import Run, step
from ..data.ingest import adopt_staged, record_data
from .duplicates import record_copies
from .ray_nodes import purge_nodes


@dataclass(frozen=True)
class Staged:
    digest: str
    removed: list[str]
    """The records' pseudonyms."""


@step
def stage_retained(run: Run, selectors: Collection[Selector]) -> Staged:
    """Build and validate the next data version, beside the stored one."""
    progress.info("Building and validating the retained data")
    folder = run.workspace.staging
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    replies = run.everywhere(write_retained, selectors=selectors, folder=folder)
    removed = validate_retained(replies, selectors)
    clients = [client for client, reply in zip(run.shards.clients, replies[1:], strict=True) if len(reply.after)]
    manifest = replace(run.shards.manifest, clients=clients)
    manifest.write(folder)
    return Staged(Shards(folder, manifest).digest, removed)


@step
def purge_data(run: Run, requests: Sequence[Request]) -> None:
    """Put the staged data in place of the stored, and delete the old. After a crash it can be run again."""
    progress.info("Purging the data")
    workspace, ledger = run.workspace, run.ledger
    # First, while the rows still say which features are theirs.
    features = run.everywhere(purge_features, selectors={request.selector for request in requests})
    record_copies(run, requests)
    adopt_staged(workspace)
    run.forget_shards()

    ids = {request.id for request in requests}
    state_stores = [
        StateStore(workspace.state_folder(one.token)) for one in ledger.versions() if ids - set(one.excludes)
    ]
    purged = {
        "cached features": sum(features),
        "stored updates and statistics": sum(len(one.names("")) for one in state_stores),
        "shadow models and scores": sum(path.is_file() for path in workspace.audits.rglob("*")),
    }
    for state_store in state_stores:
        state_store.remove()
    for folder in filter(Path.exists, (workspace.scratch, workspace.audits, workspace.resumable)):
        shutil.rmtree(folder)
    swept = record_data(workspace, f"Erase the data of {id_ranges(ids)}")
    purged |= swept.files
    purged |= {store: count for store, count in purge_nodes(run).items() if count}

    detail = {"files_deleted": purged, "data_after": run.shards.digest, "not_reached": _beyond_reach(run, swept)}
    ledger.change_requests(requests, "data_erased", detail, state=RequestState.DATA_ERASED, data_erased_on=date.today())


def _beyond_reach(run: Run, swept: Swept) -> list[str]:
    """Beyond what no erasure reaches."""
    gone = [node.token for node in run.ledger.cache_nodes() if node.is_gone]
    limits = [GONE_NODES.format(", ".join(gone))] if gone else []
    if swept.lost_remotes:
        limits.append(LOST_REMOTES.format(", ".join(swept.lost_remotes)))
    if run.ledger.known(Fact.RAY_CLUSTER):
        limits.append(ABSENT_NODES)
    if run.params.servers.mlflow and is_web_address(run.params.servers.mlflow) and not run.params.servers.artifacts:
        limits.append(BEHIND_MLFLOW)
    return limits
