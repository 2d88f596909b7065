"""Train a model from scratch and register it."""

from collections.abc import Mapping
from typing import Any

from prefect import flow

from ..backends.params_file import read_params
from ..backends.workspace import Workspace
from ..domain.audits import Utility
from ..domain.errors import InputError
from ..domain.params.timing import ingestion_settings
from ..domain.versions import Version
from ..service.spellings import file_other_spellings
from ..tasks.context import Run
from ..tasks.data.ingest import changed_settings, ingest_again
from ..tasks.purge.verify import refuse_if_data_is_back
from ..tasks.release.finish import finish_release
from ..tasks.release.register import register
from ..tasks.release.summary import summarise_run
from ..tasks.training.experiment import run_experiment
from ..tasks.training.from_scratch import train_model
from .services import Folder, services


def train(folder: Folder, *, record: bool = True, overrides: Mapping[str, Any] | None = None) -> Version:
    """Run the flow on the workspace's own servers. `record=False` leaves dvc.lock to `dvc repro`.

    `overrides` are params by dotted key, for this model only. Erasures from it keep them.
    """
    workspace = Workspace.open(folder)
    with workspace.locked():
        params = read_params(workspace.params_file)
        if ingestion_settings(read_params(workspace.params_file, overrides)) != ingestion_settings(params):
            raise InputError(
                "The seed, the task, data.* and the partition cannot be set for one run. Edit params.yaml."
            )
        if changed_settings(workspace, params):
            ingest_again(workspace, params)
        with services(folder, overrides) as root:
            return train_flow(root, record, dict(overrides or {}))


@flow(name="train", flow_run_name="Train from scratch", persist_result=False)
def train_flow(workspace: str, record: bool = True, overrides: dict[str, Any] | None = None) -> Version:
    with Run.open(workspace, overrides) as run:
        file_other_spellings(run.workspace)
        refuse_if_data_is_back(run)
        # Fails before the training and not after it, if MLflow is down or the name is taken.
        run.registry.aliases()
        version = register(run, train_model(run), {})
        finish_release(run, f"Train version {version.number}" if record else None, version.number)
        summarise_run("Training", version := run.ledger.version(version.number))
        return version


def experiment(folder: Folder) -> Utility:
    """Train as `train` would, and write the metrics for `dvc exp`. Nothing is registered or kept."""
    with services(folder) as root:
        return experiment_flow(root)


@flow(name="experiment", persist_result=False)
def experiment_flow(workspace: str) -> Utility:
    with Run.open(workspace) as run:
        refuse_if_data_is_back(run)
        return run_experiment(run)
