"""What the service keeps of a workspace from one run to the next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from ..algorithms.federation.pool import ClientPool
from ..algorithms.federation.site import Site
from ..backends.warm import Identity, forget_files, identity_of, keeping_files
from ..backends.workspace import Workspace
from ..domain.params.operation import PoolParams

_current = ContextVar["Residence | None"]("residence", default=None)


@dataclass
class Residence:
    workspace: Workspace
    uses_ray: bool = True
    """False where workspaces would share a Ray that this process starts, and with it a folder of spill files."""
    mirrored_below: int = 0
    """MLflow has been made to agree with the ledger on all lower versions, and none of those has weights."""
    _found_clean: object = None
    _pool: ClientPool | None = None
    _settings: PoolParams | None = None
    _files: dict[str, tuple[Path, Identity | None]] = field(default_factory=dict)

    def pool(self, sites: Sequence[Site], settings: PoolParams, start: Callable[[], ClientPool]) -> ClientPool:
        files = {site.name: (site.path, identity_of(site.path)) for site in sites}
        if self._pool is None or (settings, [*files]) != (self._settings, [*self._files]):
            self.release()
            self._pool = start()
        else:
            self._pool.renew([site for site in sites if files[site.name] != self._files[site.name]])
        self._settings, self._files = settings, files
        return self._pool

    def let_go_of_old_rows(self) -> None:
        """Call now and then, since another process may have erased someone."""
        forget_files()
        if any(identity_of(path) != identity for path, identity in self._files.values()):
            self.release()

    def release(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool, self._files = None, {}

    @property
    def is_as_left(self) -> bool:
        """Whether nothing has touched the data, the models or DVC's record since a run found all in order."""
        return self._found_clean == self._traces()

    def note_all_in_order(self) -> None:
        self._found_clean = self._traces()

    def _traces(self) -> object:
        workspace = self.workspace
        folders = workspace.versions, workspace.features, workspace.audits, workspace.staging, workspace.scratch
        return [
            identity_of(path) for path in (*sorted(workspace.shards.glob("*")), *folders, workspace.root / "dvc.lock")
        ]


def residence_of(workspace: Workspace) -> Residence | None:
    """Only the worker's own runs have one."""
    return residence if (residence := _current.get()) and residence.workspace.root == workspace.root else None


@contextmanager
def residing(workspace: Workspace, *, uses_ray: bool = True) -> Iterator[Residence]:
    residence = Residence(workspace, uses_ray)
    try:
        with keeping_files(), workspace.kept_open():
            yield residence
    finally:
        residence.release()


@contextmanager
def residing_here(residence: Residence | None) -> Iterator[None]:
    token = _current.set(residence)
    try:
        yield
    finally:
        _current.reset(token)
