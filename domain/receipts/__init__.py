"""Receipts: what they say, and how they are signed, chained and checked. See docs/reference/receipts.md."""
