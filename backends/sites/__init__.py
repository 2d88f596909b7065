"""The stored records. Outside training, a `SiteStore` is the only way to a site's rows."""

from .sites import Sites
from .store import Retained, SiteStore

__all__ = ["Retained", "SiteStore", "Sites"]
