"""A version that someone made in MLflow, and that the ledger does not have."""

from collections.abc import Iterable
from dataclasses import dataclass

from ...domain.versions import Version

COPY_SOURCE = "models:/"


@dataclass(frozen=True)
class ForeignVersion:
    model: str
    number: int
    run_id: str | None
    token: str | None = None

    def original(self, versions: Iterable[Version]) -> Version | None:
        return next((one for one in versions if one.run_id == self.run_id or one.token == self.token), None)

    def is_of_deleted(self, versions: Iterable[Version]) -> bool:
        return (original := self.original(versions)) is not None and not original.status.has_weights
