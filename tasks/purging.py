"""Build the retained data, and delete every stored copy of the rest."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from ..algorithms.archive import Archive
from ..algorithms.federation.deletion import purge_features, write_retained
from ..algorithms.federation.shards import Shards
from ..backends import versioning
from ..backends.validation.retained import validate_retained
from ..domain.progress import progress
from ..domain.requests import Request, RequestState, Selector, id_ranges
from .ingesting import adopt_staged, delete_old_data
from .run import Run
from .step import step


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
    adopt_staged(workspace)
    run.forget_shards()

    ids = {request.id for request in requests}
    archives = [Archive(workspace.archive_folder(one.token)) for one in ledger.versions() if ids - set(one.excludes)]
    purged = {
        "cached features": sum(features),
        "stored updates and statistics": sum(len(one.names("")) for one in archives),
        "shadow models and scores": sum(path.is_file() for path in workspace.audits.rglob("*")),
    }
    for archive in archives:
        archive.remove()
    for folder in filter(Path.exists, (workspace.scratch, workspace.audits)):
        shutil.rmtree(folder)
    versioning.record(workspace, ["ingest", "validate"], f"Erase the data of {id_ranges(ids)}")
    purged |= delete_old_data(workspace)

    detail = {"files_deleted": purged, "data_after": run.shards.digest}
    with ledger.transaction():
        for request in requests:
            ledger.change_request(
                request, "data_erased", detail, state=RequestState.DATA_ERASED, data_erased_on=date.today()
            )
