"""Where MLflow's files lie in a workspace. Loads no MLflow."""

from pathlib import Path

from ..workspace import Workspace

_WEIGHTS = "artifacts/rescind-model"


def artifact_root(workspace: Workspace) -> Path:
    return workspace.root / "mlruns"


def registered_weights(workspace: Workspace, run_id: str) -> Path:
    return artifact_root(workspace) / run_id / _WEIGHTS


def all_registered_weights(workspace: Workspace) -> set[Path]:
    return set(artifact_root(workspace).glob(f"*/{_WEIGHTS}"))
