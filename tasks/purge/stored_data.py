"""The sites' rows, and the copies that a run makes of them as it works."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...domain.requests import COPIES_FOUND, ERASED_STATES, Request, RequestState, id_ranges
from ...service.spellings import other_spellings
from ..context import Run
from ..data.ingest import commit_staged
from .store import RUN_ERASE, Purge, Store


class StoredData(Store):
    name = "stored data"

    def find(self) -> Iterator[str]:
        yield from self.find_records()
        if ids := id_ranges(
            {request.id for request, *_ in other_spellings(self.workspace) if request.state is not RequestState.OPEN}
        ):
            yield f"Records of {ids} are stored under another spelling of the same id. {RUN_ERASE}"
        yield from self._listed(self.run.sites.stray_files(), "is no part of the stored data")
        if self.run.ledger.requests(*ERASED_STATES, RequestState.UNMATCHED):
            left = [path for folder in self._working_folders for path in folder.glob("*")]
            yield from self._listed(left, "was left by a run that stopped, or restored")

    def find_records(self) -> Iterator[str]:
        if back := with_stored_records(self.run, self.run.ledger.requests(*ERASED_STATES)):
            yield f"Records of {id_ranges(request.id for request in back)} are in the stored data. {RUN_ERASE}"

    def purge(self, purge: Purge) -> dict[str, int]:
        features = 0
        if retained := purge.retained:
            # First, while the rows still say which features and files are theirs.
            features = self.run.sites.purge({request.selector for request in retained.requests})
            self._record_copies(retained.requests)
            commit_staged(self.workspace, retained.sites)
            self.run.reopen_sites()
        for path in self.run.sites.stray_files():
            path.unlink()
        for folder in filter(Path.exists, self._working_folders):
            shutil.rmtree(folder)
        return {"cached features": features}

    @property
    def _working_folders(self) -> tuple[Path, ...]:
        # `dvc exp run --temp` and `--queue` check the data out, and leave it there if they are killed.
        experiments = self.workspace.root.glob(".dvc/tmp/exps/**/data/shards")
        return self.workspace.staging, self.workspace.scratch, *experiments

    def _record_copies(self, requests: Sequence[Request]) -> None:
        """Note the records that stay and share a file, byte for byte, with a request's."""
        ledger, copies = self.run.ledger, self.run.sites.copies({request.selector for request in requests})
        with ledger.transaction():
            known = {request_id for request_id, _ in ledger.request_events(COPIES_FOUND)}
            for request in requests:
                if request.selector in copies and request.id not in known:
                    ledger.annotate([request], COPIES_FOUND, {"records": sorted(copies[request.selector])})


def with_stored_records(run: Run, requests: Sequence[Request]) -> list[Request]:
    records = run.sites.match({request.selector for request in requests}).records
    return [request for request in requests if records[request.selector]]
