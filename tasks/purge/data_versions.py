"""Old versions of the data, in DVC's caches and remotes."""

from collections.abc import Iterator, Sequence

from ...backends import versioning
from ...domain.receipts.compose import LOST_REMOTES
from ..data.ingest import record_data
from .store import RUN_ERASE, Purge, Store


class DataVersions(Store):
    name = "DVC cache and remotes"
    _lost_remotes: Sequence[str] = ()

    def find(self) -> Iterator[str]:
        for place, count in versioning.count_old_data(self.workspace).items():
            if count:
                yield f"The {place} holds {count} files of old data versions. {RUN_ERASE}"

    def purge(self, purge: Purge) -> dict[str, int]:
        swept = record_data(self.workspace, purge.message)
        self._lost_remotes = swept.lost_remotes
        return swept.files

    def not_reached(self) -> list[str]:
        return [LOST_REMOTES.format(", ".join(self._lost_remotes))] if self._lost_remotes else []
