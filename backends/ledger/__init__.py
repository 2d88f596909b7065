"""The ledger: the source of truth about requests, model versions and data versions. It holds no identity."""

from .ledger import Event, Ledger

__all__ = ["Event", "Ledger"]
