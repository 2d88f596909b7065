"""MLflow's model registry, as a mirror of the ledger."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version as installed_version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from ...domain.errors import CheckFailed, InputError, RunFailed
from ...domain.versions import Status, Version
from ..environment import environment
from ..workspace import Workspace
from .failures import reporting_mlflow_errors
from .foreign import COPY_SOURCE, ForeignVersion
from .store import Store

_LOADER = "rescind.backends.tracking.pyfunc"
# Rescind itself is installed from its source, so it is no requirement that pip could resolve.
_REQUIREMENTS = ("torch", "numpy", "pandas", "pyarrow", "safetensors")
_BACKBONE_REQUIREMENTS = ("jiwer", "open-clip-torch", "peft", "pillow", "scipy", "soundfile", "timm", "transformers")
_LONGEST_TAG = 5000
_OWNER = "rescind.workspace"


class Registry:
    @reporting_mlflow_errors()
    def __init__(self, workspace: Workspace, name: str) -> None:
        self.name, self._workspace = name, workspace
        self._store = Store(workspace)
        self._client, self._artifacts = self._store.client, self._store.artifacts
        if (model := self._model()) and model.tags.get(_OWNER) != workspace.id:
            raise InputError(f"MLflow's model {name!r} is not this workspace's. Choose another registry.name.")
        # Only a version that the ledger has had gets a status.
        mirrored = {number for number, tags in self._stored().items() if "rescind.status" in tags}
        if unknown := mirrored - {version.number for version in workspace.ledger.versions()}:
            raise CheckFailed(
                f"MLflow has version {max(unknown)}, which the ledger lacks, so this ledger is an older copy. Use the "
                "current one. If that is lost, delete the newer versions in MLflow and run `rescind receipt refile`."
            )

    @reporting_mlflow_errors()
    def register(self, draft: Version, model_folder: Path, earlier: Sequence[Version] = ()) -> Version:
        """Returns the version with its number and run."""
        self._restore(earlier)
        metrics = {**draft.audit, "seconds": draft.seconds, "bytes": draft.bytes}
        version = replace(draft, run_id=self._store.log_run(draft.method, draft.params, metrics, _lineage_tags(draft)))
        self._client.log_inputs(version.run_id, _datasets(draft))
        self._put_weights(version, model_folder)
        taken = max((known.number for known in earlier), default=0)
        version = replace(version, number=self._create(version, version.run_id, taken + 1))
        lineage = {key: value for key, value in version.to_json().items() if key != "status"}
        self._client.log_dict(version.run_id, lineage, "lineage.json")
        self._client.set_terminated(version.run_id)
        return version

    @reporting_mlflow_errors()
    def mirror(self, versions: Sequence[Version]) -> None:
        """Set aliases and status tags from the ledger, and delete all weights that it does not keep."""
        self._restore(versions)
        kept = {version.run_id: version for version in versions if version.status.has_weights}
        found = self._artifacts.runs_with_weights()
        for version in (version for run_id, version in kept.items() if run_id not in found):
            if (folder := self._workspace.model_folder(version.token)).exists():
                self._put_weights(version, folder)
        for status in (Status.CHAMPION, Status.CHALLENGER) if versions else ():
            if named := next((version for version in versions if version.status is status), None):
                self._client.set_registered_model_alias(self.name, status.value, str(named.number))
            else:
                self._client.delete_registered_model_alias(self.name, status.value)
        by_number = {version.number: version for version in versions}
        for number, tags in self._stored().items():
            if (version := by_number.get(number)) is None:
                self._client.delete_model_version(self.name, str(number))
            elif tags.get("rescind.status") != version.status:
                self._client.set_model_version_tag(self.name, str(number), "rescind.status", version.status.value)
        for copy in self.foreign_versions():
            if copy.model == self.name and copy.is_of_deleted(versions):
                self._client.delete_model_version(self.name, str(copy.number))
        # Deleting a version in MLflow leaves its files, as does a run that died before the ledger heard of it.
        self._artifacts.delete_weights(found - kept.keys())

    @reporting_mlflow_errors()
    def attach_review(self, version: Version, page: Path) -> None:
        """Log the page to the version's run, and point at it from the version."""
        self._artifacts.put_file(version.run_id, page)
        number = str(version.number)
        self._client.set_model_version_tag(self.name, number, "rescind.review", f"runs:/{version.run_id}/{page.name}")
        if not self._client.get_model_version(self.name, number).description:
            link = f"#/experiments/{self._store.experiment_id}/runs/{version.run_id}/artifacts/{page.name}"
            self._client.update_model_version(self.name, number, f"[Review page]({link})")

    @reporting_mlflow_errors()
    def aliases(self) -> dict[str, int]:
        model = self._model()
        return {alias: int(number) for alias, number in model.aliases.items()} if model else {}

    @reporting_mlflow_errors()
    def unkept_weights(self, versions: Sequence[Version]) -> list[str]:
        """Where the artifact store has weights that the ledger does not keep."""
        kept = {version.run_id for version in versions if version.status.has_weights}
        return sorted(map(self._artifacts.weights_uri, self._artifacts.runs_with_weights() - kept))

    @reporting_mlflow_errors()
    def holds(self, version: Version, digest_in: Callable[[Path], str | None]) -> bool:
        """Whether the registered weights are that version's. `digest_in` gives the digest of a model's folder."""
        if version.run_id not in self._artifacts.runs_with_weights():
            return False
        with self._scratch() as folder:
            fetched = self._artifacts.fetch_weights(version.run_id, Path(folder))
            return digest_in(fetched / "data" / "model") == version.model_digest

    @reporting_mlflow_errors()
    def has_file(self, version: Version, name: str) -> bool:
        """Whether the registered model's folder has a file of this name."""
        return self._artifacts.has_file(version.run_id, f"data/model/{name}")

    @reporting_mlflow_errors()
    def replace_weights(self, version: Version) -> None:
        """Register the workspace's folder anew. If a crash comes between the two steps, `mirror` does the second."""
        self._artifacts.delete_weights({version.run_id})
        self._put_weights(version, self._workspace.model_folder(version.token))

    @reporting_mlflow_errors()
    def foreign_versions(self) -> list[ForeignVersion]:
        """The versions that people made in MLflow: any in this model, and copies of its versions in other models."""
        entries = {(entry.name, int(entry.version)): entry for entry in self._marked()}
        in_model = self._client.search_model_versions(f"name = {_quoted(self.name)}")
        entries |= {(entry.name, int(entry.version)): entry for entry in in_model}
        return [
            ForeignVersion(model, number, entry.run_id, entry.tags.get("rescind.token"))
            for (model, number), entry in sorted(entries.items())
            if not self._is_own(entry)
        ]

    def _model(self) -> RegisteredModel | None:
        try:
            return self._client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise

    def _stored(self) -> dict[int, dict[str, str]]:
        """The tags of the versions that this workspace made."""
        return {int(entry.version): entry.tags for entry in self._marked() if self._is_own(entry)}

    def _marked(self) -> list[ModelVersion]:
        return self._client.search_model_versions(f"tags.`{_OWNER}` = '{self._workspace.id}'")

    def _is_own(self, entry: ModelVersion) -> bool:
        """MLflow's "Promote model" copies a version with all its tags, and gives the original as its source."""
        is_marked = entry.name == self.name and entry.tags.get(_OWNER) == self._workspace.id
        return is_marked and not (entry.source or "").startswith(COPY_SOURCE)

    def _create(self, version: Version, run_id: str | None, at_least: int) -> int:
        """MLflow only counts upwards, so a number that it has not reached yet takes some that are deleted again."""
        owner, source = {_OWNER: self._workspace.id}, self._artifacts.weights_uri(version.run_id)
        if self._model() is None:
            self._client.create_registered_model(self.name, owner)
        tags = _lineage_tags(version) | owner
        while (number := int(self._client.create_model_version(self.name, source, run_id, tags).version)) < at_least:
            self._client.delete_model_version(self.name, str(number))
        return number

    def _restore(self, versions: Sequence[Version]) -> None:
        """Register again the kept versions that an older backup of MLflow lacks."""
        stored = self._stored()
        for version in (version for version in versions if version.status.has_weights and version.number not in stored):
            if (number := self._create(version, None, version.number)) != version.number:
                self._client.delete_model_version(self.name, str(number))
                raise RunFailed(
                    f"Version {version.number} was deleted in MLflow, which never gives a number twice. Delete "
                    f"the whole model {self.name!r} there, and the next run will register it again."
                )

    def _put_weights(self, version: Version, model_folder: Path) -> None:
        needed = _REQUIREMENTS + (_BACKBONE_REQUIREMENTS if version.params["model"]["backbone"] else ())
        with self._scratch() as folder, environment(MLFLOW_UV_AUTO_DETECT="false"):
            mlflow.pyfunc.save_model(
                folder,
                loader_module=_LOADER,
                data_path=str(model_folder),
                pip_requirements=[f"{name}=={installed_version(name).split('+')[0]}" for name in needed],
                metadata={"rescind": version.code_version},
            )
            self._artifacts.put_weights(version.run_id, Path(folder))

    def _scratch(self) -> TemporaryDirectory[str]:
        """A folder beside the models, where the next run deletes whatever belongs to no kept version."""
        self._workspace.versions.mkdir(exist_ok=True)
        return TemporaryDirectory(dir=self._workspace.versions)


def _quoted(name: str) -> str:
    return f'"{name}"' if "'" in name else f"'{name}'"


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
