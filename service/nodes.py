"""The Ray nodes that have cached features, which a purge must reach."""

from dataclasses import replace

from ..backends.ledger import Ledger
from ..domain.errors import InputError


def declare_gone(ledger: Ledger, token: str) -> None:
    """Stop waiting for a node. Later receipts say that it was not searched."""
    known = {node.token: node for node in ledger.cache_nodes()}
    if token not in known:
        raise InputError(f"No node has the token {token!r}. `rescind nodes` lists them.")
    ledger.put_cache_node(replace(known[token], is_gone=True))
