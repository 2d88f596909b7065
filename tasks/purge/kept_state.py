"""What is stored beside a model for later erasures: clients' updates, statistics, checkpoints and forget locks."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

from ...algorithms.core.model import LOCK_FILE
from ...algorithms.core.state_store import StateStore
from ...domain.requests import ERASED_STATES
from ...domain.versions import Version
from .store import RUN_ERASE, Purge, Store


class KeptState(Store):
    name = "kept state"
    waits_for_release = True

    def find(self) -> Iterator[str]:
        snapshot = self.run.ledger.snapshot()
        erased = {request.id for request in snapshot.in_state(*ERASED_STATES)}
        for version in snapshot.with_weights:
            name, has_state = f"Version {version.number}", bool(self._state_of(version).names(""))
            if has_state and erased - set(version.excludes):
                yield f"{name} has stored updates or statistics from before an erasure. {RUN_ERASE}"
            if _has_ended(version) and (has_state or self.workspace.lock_file(version.token).exists()):
                yield f"{name} has state that was to be kept until {version.state_ends}. {RUN_ERASE}"
            if self._lock_in_model(version).exists() or self.run.registry.has_file(version, LOCK_FILE):
                yield f"{name} is registered with its forget lock, which gives erased records away. {RUN_ERASE}"

    def purge(self, purge: Purge) -> dict[str, int]:
        """The weights of a version that saw the data stay until it is retired, but its state goes now."""
        snapshot, count = self.run.ledger.snapshot(), 0
        erased = {request.id for request in snapshot.erased}
        stored = {folder.name for folder in self.workspace.versions.glob("*")}
        for version in (one for one in snapshot.versions.values() if one.token in stored or one.status.has_weights):
            if version.status.has_weights:
                self._unregister_lock(version)
            if erased - set(version.excludes) or _has_ended(version):
                count += len(self._state_of(version).names(""))
                self._state_of(version).remove()
            if _has_ended(version):
                self.workspace.lock_file(version.token).unlink(missing_ok=True)
        return {"stored updates and statistics": count}

    def _unregister_lock(self, version: Version) -> None:
        if (path := self._lock_in_model(version)).exists():
            path.replace(self.workspace.lock_file(version.token))
        if self.run.registry.has_file(version, LOCK_FILE):
            self.run.registry.replace_weights(version)

    def _lock_in_model(self, version: Version) -> Path:
        return self.workspace.model_folder(version.token) / LOCK_FILE

    def _state_of(self, version: Version) -> StateStore:
        return StateStore(self.workspace.state_folder(version.token))


def _has_ended(version: Version) -> bool:
    return version.state_ends is not None and version.state_ends < date.today()
