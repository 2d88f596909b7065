"""Train a model from scratch and register it."""

from prefect import flow

from ..backends.params_file import read_params
from ..backends.workspace import Workspace
from ..domain.audits import Utility
from ..domain.versions import Version
from ..service.spellings import file_other_spellings
from ..tasks.context import Run
from ..tasks.data.ingest import changed_settings, ingest_again
from ..tasks.purge.verify import refuse_if_data_is_back
from ..tasks.release.finish import finish_release
from ..tasks.release.register import register
from ..tasks.training.experiment import run_experiment
from ..tasks.training.from_scratch import train_model
from .services import Folder, services


def train(folder: Folder, *, record: bool = True) -> Version:
    """Run the flow on the workspace's own servers. `record=False` leaves dvc.lock to `dvc repro`."""
    workspace = Workspace.open(folder)
    with workspace.locked():
        if changed_settings(workspace, params := read_params(workspace.params_file)):
            ingest_again(workspace, params)
        with services(folder) as root:
            return train_flow(root, record)


@flow(name="train", persist_result=False)
def train_flow(workspace: str, record: bool = True) -> Version:
    with Run.open(workspace) as run:
        file_other_spellings(run.workspace)
        refuse_if_data_is_back(run)
        # Fails before the training and not after it, if MLflow is down or the name is taken.
        run.registry.aliases()
        version = register(run, train_model(run), {})
        finish_release(run, f"Train version {version.number}" if record else None, version.number)
        return run.ledger.version(version.number)


def experiment(folder: Folder) -> Utility:
    """Train as `train` would, and write the metrics for `dvc exp`. Nothing is registered or kept."""
    with services(folder) as root:
        return experiment_flow(root)


@flow(name="experiment", persist_result=False)
def experiment_flow(workspace: str) -> Utility:
    with Run.open(workspace) as run:
        refuse_if_data_is_back(run)
        return run_experiment(run)
