"""The ledger's requests and versions at one moment. The rules of the life cycle are functions of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .requests import ERASED_STATES, Request, RequestState, Selector
from .versions import Status, Version


@dataclass(frozen=True)
class Snapshot:
    requests: Sequence[Request]
    """The requests, in the order filed."""
    versions: Mapping[int, Version]
    """The versions by number, oldest first."""

    @property
    def champion(self) -> Version | None:
        return self._with_status(Status.CHAMPION)

    @property
    def challenger(self) -> Version | None:
        return self._with_status(Status.CHALLENGER)

    @property
    def newest_live(self) -> Version | None:
        """The version that the next erasure starts from."""
        return self.challenger or self.champion

    @property
    def with_weights(self) -> list[Version]:
        return [version for version in self.versions.values() if version.status.has_weights]

    @property
    def erased(self) -> list[Request]:
        """The requests whose data is purged, or whose purge is owed."""
        return [request for request in self.requests if request.state in ERASED_STATES or request.is_committed]

    @property
    def blocked(self) -> frozenset[Selector]:
        """What picks the records that no training may use."""
        return frozenset(request.selector for request in self.requests if request.blocks_training)

    def in_state(self, *states: RequestState) -> list[Request]:
        return [request for request in self.requests if request.state in states]

    def ancestry(self, version: Version) -> list[Version]:
        """The version, its parent, and so on back to one that has none."""
        line = [version]
        while (parent := line[-1].parent) is not None:
            line.append(self.versions[parent])
        return line

    def _with_status(self, status: Status) -> Version | None:
        return next((version for version in self.versions.values() if version.status is status), None)
