"""What MLflow's model registry lists of a workspace. It touches no weights, and so needs no torch."""

from collections.abc import Iterable
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from ...domain.errors import CheckFailed, InputError
from ...domain.versions import Version
from ..workspace import Workspace
from .failures import reporting_mlflow_errors
from .foreign import COPY_SOURCE, ForeignVersion
from .store import Store

OWNER = "rescind.workspace"


class Catalog:
    @reporting_mlflow_errors()
    def __init__(self, workspace: Workspace, name: str, lowest: int = 0) -> None:
        """Versions below `lowest` are taken to be in order, and not looked at."""
        self.name, self._workspace, self.lowest = name, workspace, lowest
        self._store = Store(workspace)
        self._client, self._artifacts = self._store.client, self._store.artifacts
        if (model := self._model()) and model.tags.get(OWNER) != workspace.id:
            raise InputError(f"MLflow's model {name!r} is not this workspace's. Choose another registry.name.")
        # Only a version that the ledger has had gets a status.
        mirrored = {number for number, tags in self._stored().items() if "rescind.status" in tags}
        if unknown := mirrored - {version.number for version in workspace.ledger.versions()}:
            raise CheckFailed(
                f"MLflow has version {max(unknown)}, which the ledger lacks, so this ledger is an older copy. Use the "
                "current one. If that is lost, delete the newer versions in MLflow and run `rescind receipt refile`."
            )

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
    def foreign_versions(self) -> list[ForeignVersion]:
        """The versions that people made in MLflow: any in this model, and copies of its versions in other models."""
        entries = {(entry.name, int(entry.version)): entry for entry in self._marked()}
        return self._foreign(
            (entries | {(entry.name, int(entry.version)): entry for entry in self._in_model()}).values()
        )

    def _foreign(self, entries: Iterable[ModelVersion]) -> list[ForeignVersion]:
        return [
            ForeignVersion(entry.name, int(entry.version), entry.run_id, entry.tags.get("rescind.token"))
            for entry in sorted(entries, key=lambda entry: (entry.name, int(entry.version)))
            if not self._is_own(entry)
        ]

    def _model(self) -> RegisteredModel | None:
        try:
            return self._client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise

    def _in_model(self) -> list[ModelVersion]:
        return self._client.search_model_versions(f"name = {_quoted(self.name)} AND version_number >= {self.lowest}")

    def _stored(self) -> dict[int, dict[str, str]]:
        """The tags of the versions that this workspace made."""
        return {int(entry.version): entry.tags for entry in self._in_model() if self._is_own(entry)}

    def _marked(self) -> list[ModelVersion]:
        return self._client.search_model_versions(f"tags.`{OWNER}` = '{self._workspace.id}'")

    def _is_own(self, entry: ModelVersion) -> bool:
        """MLflow's "Promote model" copies a version with all its tags, and gives the original as its source."""
        is_marked = entry.name == self.name and entry.tags.get(OWNER) == self._workspace.id
        return is_marked and not (entry.source or "").startswith(COPY_SOURCE)


def _quoted(name: str) -> str:
    return f'"{name}"' if "'" in name else f"'{name}'"
