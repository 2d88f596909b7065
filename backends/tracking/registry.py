"""MLflow's model registry, as a mirror of the ledger."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Dataset, DatasetInput, InputTag

from ...domain.errors import RunFailed
from ...domain.requests import id_ranges
from ...domain.versions import Status, Version
from .catalog import OWNER, Catalog
from .failures import reporting_mlflow_errors
from .packaging import PACKAGED, save_notice, save_servable

_LONGEST_TAG = 5000


class Registry(Catalog):
    @reporting_mlflow_errors()
    def register(self, draft: Version, model_folder: Path, earlier: Sequence[Version] = ()) -> Version:
        """Returns the version with its number and run."""
        self._restore(earlier)
        metrics = {**draft.audit, "seconds": draft.seconds, "bytes": draft.bytes, "clients": draft.by_client}
        version = replace(draft, run_id=self._store.log_run(draft.method, draft.params, metrics, _lineage_tags(draft)))
        self._client.log_inputs(version.run_id, _datasets(draft))
        self._store.log_curve(version.run_id, draft.curve)
        taken = max((known.number for known in earlier), default=0)
        version = replace(version, number=self._create(version, version.run_id, taken + 1))
        self._put_weights(version, model_folder)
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
        for copy in self._foreign(self._in_model()):
            if copy.is_of_deleted(versions):
                self._client.delete_model_version(self.name, str(copy.number))
        # Deleting a version in MLflow leaves its files, as does a run that died before the ledger heard of it.
        self._artifacts.delete_weights(found - kept.keys())
        for version in (version for version in versions if version.run_id in found - kept.keys()):
            with self._scratch() as folder:
                save_notice(version, Path(folder))
                self._artifacts.put_weights(version.run_id, Path(folder, PACKAGED))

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

    def _create(self, version: Version, run_id: str | None, at_least: int) -> int:
        """MLflow only counts upwards, so a number that it has not reached yet takes some that are deleted again."""
        owner, source = {OWNER: self._workspace.id}, self._artifacts.weights_uri(version.run_id)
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
        with self._scratch() as folder:
            save_servable(version, model_folder, Path(folder))
            self._artifacts.put_weights(version.run_id, Path(folder, PACKAGED))

    def _scratch(self) -> TemporaryDirectory[str]:
        """A folder beside the models, where the next run deletes whatever belongs to no kept version."""
        self._workspace.versions.mkdir(exist_ok=True)
        return TemporaryDirectory(dir=self._workspace.versions)


def _lineage_tags(version: Version) -> dict[str, str]:
    requests, honours = ",".join(version.requests), id_ranges(version.excludes)
    tags = {
        "token": version.token,
        "parent": version.parent,
        "requests": requests if len(requests) <= _LONGEST_TAG else f"{len(version.requests)}, listed in lineage.json",
        "honours": honours if len(honours) <= _LONGEST_TAG else f"{len(version.excludes)}, listed in lineage.json",
        "method": version.method,
        "guarantee": version.guarantee.kind,
        "verdict": version.shown_verdict,
        "data_before": version.data_before,
        "data_after": version.data_after,
        "removed_records": version.removed_records,
        "removed_digest": version.removed_digest,
        "model_digest": version.model_digest,
        "code_version": version.code_version,
        **{f"source.{setting}": digest for setting, digest in version.sources.items()},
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
