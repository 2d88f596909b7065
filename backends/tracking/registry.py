"""MLflow's model registry, as a mirror of the ledger."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version as installed_version
from pathlib import Path

import mlflow.pyfunc
from mlflow.entities import Dataset, DatasetInput, InputTag

from ...domain.versions import Status, Version
from ..environment import environment
from ..workspace import Workspace
from .layout import all_registered_weights, registered_weights
from .store import Store

_LOADER = "rescind.backends.tracking.pyfunc"
# Rescind itself is installed from its source, so it is no requirement that pip could resolve.
_REQUIREMENTS = ("torch", "numpy", "pandas", "pyarrow", "safetensors")
_BACKBONE_REQUIREMENTS = ("jiwer", "open-clip-torch", "peft", "pillow", "scipy", "soundfile", "timm", "transformers")
_LONGEST_TAG = 5000


class Registry:
    def __init__(self, workspace: Workspace, name: str) -> None:
        self.name, self._workspace = name, workspace
        self._store = Store(workspace)
        self._client = self._store.client

    def register(self, draft: Version, model_folder: Path) -> Version:
        """Returns the version with its number and run."""
        metrics = {**draft.audit, "seconds": draft.seconds, "bytes": draft.bytes}
        run_id = self._store.log_run(draft.method, draft.params, metrics, _lineage_tags(draft))
        self._client.log_inputs(run_id, _datasets(draft))
        needed = _REQUIREMENTS + (_BACKBONE_REQUIREMENTS if draft.params["model"]["backbone"] else ())
        with environment(MLFLOW_UV_AUTO_DETECT="false"):
            mlflow.pyfunc.save_model(
                self._weights(run_id),
                loader_module=_LOADER,
                data_path=str(model_folder),
                pip_requirements=[f"{name}=={installed_version(name).split('+')[0]}" for name in needed],
                metadata={"rescind": draft.code_version},
            )
        if self.name not in [model.name for model in self._client.search_registered_models()]:
            self._client.create_registered_model(self.name)
        source, tags = self._weights(run_id).as_uri(), _lineage_tags(draft)
        number = int(self._client.create_model_version(self.name, source, run_id, tags).version)
        version = replace(draft, number=number, run_id=run_id)
        lineage = {key: value for key, value in version.to_json().items() if key != "status"}
        self._client.log_dict(run_id, lineage, "lineage.json")
        self._client.set_terminated(run_id)
        return version

    def mirror(self, versions: Sequence[Version]) -> None:
        """Set aliases and status tags from the ledger, and delete all weights that it does not keep."""
        by_number = {version.number: version for version in versions}
        for stored in self._client.search_model_versions():
            if stored.name != self.name or "rescind.token" not in stored.tags:
                continue
            if (version := by_number.get(int(stored.version))) is None:
                self._client.delete_model_version(self.name, stored.version)
            elif stored.tags.get("rescind.status") != version.status:
                self._client.set_model_version_tag(self.name, stored.version, "rescind.status", version.status.value)
        for status in (Status.CHAMPION, Status.CHALLENGER) if versions else ():
            if holder := next((version for version in versions if version.status is status), None):
                self._client.set_registered_model_alias(self.name, status.value, str(holder.number))
            else:
                self._client.delete_registered_model_alias(self.name, status.value)
        # Deleting a version in MLflow leaves its files, as does a run that died before the ledger heard of it.
        kept = {self._weights(version.run_id) for version in versions if version.status.has_weights}
        for folder in all_registered_weights(self._workspace) - kept:
            shutil.rmtree(folder)

    def attach_review(self, version: Version, page: Path) -> None:
        """Log the page to the version's run, and point at it from the version."""
        self._client.log_artifact(version.run_id, str(page))
        number = str(version.number)
        self._client.set_model_version_tag(self.name, number, "rescind.review", f"runs:/{version.run_id}/{page.name}")
        if not self._client.get_model_version(self.name, number).description:
            link = f"#/experiments/{self._store.experiment_id}/runs/{version.run_id}/artifacts/{page.name}"
            self._client.update_model_version(self.name, number, f"[Review page]({link})")

    def _weights(self, run_id: str) -> Path:
        return registered_weights(self._workspace, run_id)


def _lineage_tags(version: Version) -> dict[str, str]:
    requests = ",".join(version.requests)
    tags = {
        "token": version.token,
        "parent": version.parent,
        "requests": requests if len(requests) <= _LONGEST_TAG else f"{len(version.requests)}, listed in lineage.json",
        "method": version.method,
        "guarantee": version.guarantee.kind,
        "verdict": version.verdict,
        "data_before": version.data_before,
        "data_after": version.data_after,
        "removed_records": version.removed_records,
        "removed_digest": version.removed_digest,
        "model_digest": version.model_digest,
        "code_version": version.code_version,
    }
    return {f"rescind.{key}": str(value) for key, value in tags.items() if value not in (None, "")}


def _datasets(version: Version) -> list[DatasetInput]:
    inputs = [("shards", "training", version.data_after)]
    if version.data_before != version.data_after:
        inputs.append(("shards before the erasure", "before_erasure", version.data_before))
    source = json.dumps({"uri": "data/shards"})
    return [
        DatasetInput(Dataset(name, digest[:32], "local", source), [InputTag("mlflow.data.context", context)])
        for name, context, digest in inputs
    ]
