"""Add data to a workspace, and train on from the champion."""

from dataclasses import dataclass, replace
from pathlib import Path

from prefect import flow

from ..algorithms.models.closed_form import is_closed_form, solver_for
from ..backends.params_file import read_params
from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.manifest import Manifest
from ..domain.requests import RequestState
from ..domain.sites import Role
from ..domain.versions import Version
from ..service.spellings import file_other_spellings
from ..tasks.context import Run
from ..tasks.data.append import Added, add_records, take_added
from ..tasks.data.ingest import check_fits_stored_data
from ..tasks.release.finish import finish_release
from ..tasks.release.register import register
from ..tasks.release.summary import summarise_run
from ..tasks.training.from_champion import continue_training, why_start_afresh
from ..tasks.training.from_scratch import train_model
from .services import Folder, services


@dataclass(frozen=True)
class Ingested:
    added: Added
    version: Version | None = None


def ingest(folder: Folder, data: Folder, rounds: int | None = None, encoding: str | None = None) -> Ingested:
    """`rounds` is by default a third of the champion's. After a crash, the same call finishes the job."""
    workspace = Workspace.open(folder)
    with workspace.locked():
        params, ledger = read_params(workspace.params_file), workspace.ledger
        check_fits_stored_data(workspace, params)
        if workspace.role is Role.COORDINATOR:
            raise InputError("Records are added at a site, with its `site ingest`. Then run `rescind train` here.")
        if workspace.role is Role.SITE:
            return Ingested(add_records(workspace, params, Path(data), encoding))
        if challenger := ledger.snapshot().challenger:
            raise InputError(f"Version {challenger.number} waits for a decision. Promote or reject it first.")
        if ledger.requests(RequestState.DATA_ERASED):
            raise InputError("The champion has seen records that are purged. Run `rescind erase` first.")
        file_other_spellings(workspace)
        added, champion = add_records(workspace, params, Path(data), encoding), ledger.snapshot().champion
        if not champion or champion.is_imported or champion.ingestion == Manifest.read(workspace.shards).ingestion.id:
            return Ingested(added)
        with services(folder) as root:
            return Ingested(added, continue_flow(root, rounds))


@flow(name="continue training", flow_run_name="Train on the added records", persist_result=False)
def continue_flow(workspace: str, rounds: int | None = None) -> Version:
    with Run.open(workspace) as run:
        champion = run.ledger.snapshot().champion
        assert champion is not None
        added = take_added(run.workspace, champion.ingestion)
        if reason := why_start_afresh(run, champion):
            draft = train_model(run, champion, added)
            note = f"The model was made afresh, and not trained on from version {champion.number}, because {reason}."
            # A head that can subtract records has added these to its sums.
            if not (is_closed_form(run.params) and solver_for(run.params).subtracts):
                draft = replace(draft, warnings=(note, *draft.warnings))
        else:
            draft = continue_training(run, champion, rounds)
        version = register(run, draft, {})
        finish_release(run, f"Train version {version.number}", version.number)
        summarise_run("Training on added records", version := run.ledger.version(version.number))
        return version
