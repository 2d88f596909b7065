"""The files of one MLflow experiment: in the workspace, behind an MLflow server, or in S3."""

import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from ...domain.errors import RunFailed
from ..extras import require_servers_extra
from ..storage.s3 import Bucket, Stored

_WEIGHTS = "artifacts/rescind-model"
_DATA = f"{_WEIGHTS}/data"
"""All that derives from records. The notice that takes a deleted model's place has no such folder."""


class Artifacts:
    def __init__(self, location: str, tracking_uri: str) -> None:
        self.location = location
        self._files = get_artifact_repository(location, tracking_uri)

    def weights_uri(self, run_id: str) -> str:
        return f"{self.location}/{run_id}/{_WEIGHTS}"

    def put_weights(self, run_id: str, folder: Path) -> None:
        self._files.log_artifacts(str(folder), f"{run_id}/{_WEIGHTS}")

    def put_file(self, run_id: str, path: Path) -> None:
        self._files.log_artifact(str(path), f"{run_id}/artifacts")

    def fetch_weights(self, run_id: str, folder: Path) -> Path:
        return Path(self._files.download_artifacts(f"{run_id}/{_WEIGHTS}", str(folder)))

    def runs_with_weights(self) -> set[str]:
        """The runs that have weights, whole or in part."""
        runs = [entry.path for entry in self._files.list_artifacts("") if entry.is_dir]
        return {
            run
            for run in runs
            if f"{run}/{_DATA}" in [entry.path for entry in self._files.list_artifacts(f"{run}/{_WEIGHTS}")]
        }

    def has_file(self, run_id: str, path: str) -> bool:
        """Whether the run's weights include the file."""
        whole = f"{run_id}/{_WEIGHTS}/{path}"
        return whole in [entry.path for entry in self._files.list_artifacts(whole.rpartition("/")[0])]

    def delete_weights(self, run_ids: set[str]) -> None:
        if run_ids:
            self._delete(run_ids)
            if left := run_ids & self.runs_with_weights():
                raise RunFailed(f"{self.weights_uri(min(left))} is still there after it was deleted.")

    def _delete(self, run_ids: set[str]) -> None:
        for run_id in run_ids:
            self._files.delete_artifacts(f"{run_id}/{_WEIGHTS}")


class LocalArtifacts(Artifacts):
    """MLflow's own deletion decodes the path twice, and so misses a folder whose name has %20."""

    def runs_with_weights(self) -> set[str]:
        return {
            run.name for run in Path(url2pathname(urlsplit(self.location).path)).glob("*") if (run / _DATA).exists()
        }

    def _delete(self, run_ids: set[str]) -> None:
        for run_id in run_ids:
            shutil.rmtree(url2pathname(urlsplit(self.weights_uri(run_id)).path))


class S3Artifacts(Artifacts):
    """MLflow's own deletion would only hide the objects of a versioned bucket."""

    def __init__(self, location: str, tracking_uri: str) -> None:
        require_servers_extra("boto3", "s3fs")
        from s3fs import S3FileSystem

        super().__init__(location, tracking_uri)
        filesystem = S3FileSystem(endpoint_url=os.environ.get("MLFLOW_S3_ENDPOINT_URL"), skip_instance_cache=True)
        self._bucket = Bucket(filesystem, location)

    def runs_with_weights(self) -> set[str]:
        return {_run_of(stored) for stored in self._weights() if stored.key.partition("/")[2].startswith(f"{_DATA}/")}

    def has_file(self, run_id: str, path: str) -> bool:
        return any(stored.key == f"{run_id}/{_WEIGHTS}/{path}" for stored in self._weights())

    def _delete(self, run_ids: set[str]) -> None:
        large = (
            f"{run_id}/{_WEIGHTS}/data/model/{name}.safetensors" for run_id in run_ids for name in ("weights", "lock")
        )
        for stored in {*self._weights(), *self._bucket.uploads_of(large)}:
            if _run_of(stored) in run_ids:
                self._bucket.delete(stored)

    def _weights(self) -> list[Stored]:
        return self._bucket.find(lambda key: key.partition("/")[2].startswith(f"{_WEIGHTS}/"))


def artifacts_at(location: str, tracking_uri: str) -> Artifacts:
    return {"s3": S3Artifacts, "file": LocalArtifacts}.get(urlsplit(location).scheme, Artifacts)(location, tracking_uri)


def _run_of(stored: Stored) -> str:
    return stored.key.partition("/")[0]
