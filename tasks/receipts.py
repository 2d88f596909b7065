"""The released place of the receipt queries, which live in `rescind.service.receipts`."""

from ..service.receipts import export_chain, receipt_of

__all__ = ["export_chain", "receipt_of"]
