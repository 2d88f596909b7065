"""What FLARE keeps of earlier runs: jobs in the server's store, and their folders and logs at a site."""

import shutil
from collections.abc import Iterator

from ...backends.flare.kits import old_job_folders
from ...domain.sites import Role
from .store import RUN_ERASE, Purge, Store


class FlareJobs(Store):
    name = "FLARE jobs"
    roles = (Role.COORDINATOR, Role.SITE)
    waits_for_release = True

    def find(self) -> Iterator[str]:
        if count := self._at_the_server(delete=False) + len(old_job_folders(self.workspace)):
            yield f"FLARE still keeps the files of earlier runs: {count:,}. {RUN_ERASE}"

    def purge(self, purge: Purge) -> dict[str, int]:
        for folder in (folders := old_job_folders(self.workspace)):
            shutil.rmtree(folder)
        count = self._at_the_server(delete=True) + len(folders)
        return {"FLARE jobs": count} if count else {}

    def _at_the_server(self, *, delete: bool) -> int:
        return self.run.remote.link.leftovers(delete=delete) if self.run.remote else 0
