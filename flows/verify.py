"""Check that nothing erased is back, and that the receipts and the registry are sound. It needs no server."""

from ..service.last_verify import note_verify
from ..tasks.context import Run
from ..tasks.purge.verify import verify_workspace
from .services import Folder


def verify(folder: Folder) -> dict[str, list[str]]:
    """The errors that each check found."""
    with Run.open(str(folder), {"pool.backend": "local"}, changes_nothing=True) as run:
        note_verify(run.workspace, errors := verify_workspace(run))
        return errors
