"""Models' weights, in the workspace and in MLflow."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from ...backends.tracking.store import is_web_address
from ...domain.receipts.compose import BEHIND_MLFLOW
from ...domain.requests import ERASED_STATES, RequestState, id_ranges
from .store import RUN_ERASE, Purge, Store


class Models(Store):
    name = "models"
    waits_for_release = True

    def find(self) -> Iterator[str]:
        snapshot = self.run.ledger.snapshot()
        yield from self._listed(self._unkept_folders(), "holds a model that the ledger does not keep")
        for place in self.run.registry.unkept_weights(snapshot.with_weights) if self._has_used_mlflow else ():
            yield f"{place} holds a model that the ledger does not keep. {RUN_ERASE}"
        for version in snapshot.with_weights:
            excluded = set(version.excludes)
            seen = [request for request in snapshot.in_state(*ERASED_STATES) if request.id not in excluded]
            if closed := [request.id for request in seen if request.state is RequestState.CLOSED]:
                yield f"Version {version.number} has seen the data of {id_ranges(closed)}, and still has its weights."
        for copy in self.run.registry.foreign_versions() if self._has_used_mlflow else ():
            if copy.model == self.run.registry.name and copy.is_of_deleted(snapshot.versions.values()):
                yield f"MLflow's version {copy.number} is a copy of a model that is deleted. {RUN_ERASE}"

    def purge(self, purge: Purge) -> dict[str, int]:
        """The weights of a version that saw the data stay until it is retired."""
        self.delete_unkept()
        return {}

    def not_reached(self) -> list[str]:
        servers = self.run.params.servers
        return [BEHIND_MLFLOW] if servers.mlflow and is_web_address(servers.mlflow) and not servers.artifacts else []

    def delete_unkept(self) -> None:
        """Make MLflow mirror the ledger, and delete the weights of every version that it does not keep."""
        if self._has_used_mlflow:
            self.run.registry.mirror(versions := self.run.ledger.versions())
            if self.run.residence:
                kept = (version.number for version in versions if version.status.has_weights)
                self.run.residence.mirrored_below = min(kept, default=0)
        for folder in self._unkept_folders():
            shutil.rmtree(folder)

    @property
    def _has_used_mlflow(self) -> bool:
        return self.workspace.versions.exists() or bool(self.run.ledger.versions())

    def _unkept_folders(self) -> list[Path]:
        kept = {version.token for version in self.run.ledger.snapshot().with_weights}
        return sorted(folder for folder in self.workspace.versions.glob("*") if folder.name not in kept)
