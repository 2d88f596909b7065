"""The one list of stores. The purge, recovery, `verify` and the receipt all go through it."""

from ..context import Run
from .caches import Caches
from .data_versions import DataVersions
from .flare_jobs import FlareJobs
from .kept_state import KeptState
from .models import Models
from .ray_nodes import RayNodes
from .site_folders import SiteFolders
from .store import Store
from .stored_data import StoredData

# The records come first, since the other stores keep only what those account for.
STORES: tuple[type[Store], ...] = (
    SiteFolders,
    StoredData,
    DataVersions,
    Caches,
    KeptState,
    Models,
    RayNodes,
    FlareJobs,
)


def stores(run: Run) -> list[Store]:
    return [store(run) for store in STORES if run.workspace.role in store.roles]
