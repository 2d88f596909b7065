"""Receipts: what they say, how they are signed and chained, and how they are checked. See docs/receipts.md."""
