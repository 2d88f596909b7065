"""The one list of stores. The purge, recovery, `verify` and the receipt all go through it."""

from ..context import Run
from .caches import Caches
from .data_versions import DataVersions
from .kept_state import KeptState
from .models import Models
from .ray_nodes import RayNodes
from .store import Store
from .stored_data import StoredData

# The stored data comes first, since the others keep only what it accounts for.
STORES: tuple[type[Store], ...] = (StoredData, DataVersions, Caches, KeptState, Models, RayNodes)


def stores(run: Run) -> list[Store]:
    return [store(run) for store in STORES]
