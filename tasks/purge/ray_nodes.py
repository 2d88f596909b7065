"""Search and purge what Ray holds on disk: on the nodes of a cluster, or in the workspace."""

from collections.abc import Iterator
from pathlib import Path

from ...algorithms.federation.deletion import cached_names
from ...backends.ray.nodes import Leftovers, mark_of, sweep_nodes
from ...domain.errors import RunFailed
from ..context import Run


def purge_nodes(run: Run) -> dict[str, int]:
    """Call once the stored data is the retained data. Returns the counts of files."""
    for path in (spilled := _own_spill_files(run)):
        path.unlink(missing_ok=True)
    nodes = _swept(run, delete=True)
    if fault := next(_out_of_reach(run, nodes), None):
        raise RunFailed(f"{fault} Until then no request is marked erased.")
    return {
        "cached features on Ray's nodes": sum(node.features for node in nodes),
        "Ray's spill files": len(spilled) + sum(node.spill_files for node in nodes),
    }


def node_errors(run: Run) -> Iterator[str]:
    if spilled := _own_spill_files(run):
        yield f"{run.workspace.spill} holds {len(spilled):,} of Ray's spill files. Run `rescind erase`."
    for node in (nodes := _swept(run, delete=False)):
        if node.features or node.spill_files:
            yield (
                f"The Ray node {node.host} holds {node.features:,} features of no stored record, and "
                f"{node.spill_files:,} spill files. Run `rescind erase`."
            )
    yield from _out_of_reach(run, nodes)


def _own_spill_files(run: Run) -> list[Path]:
    return list(filter(Path.is_file, run.workspace.spill.rglob("*")))


def _swept(run: Run, *, delete: bool) -> list[Leftovers]:
    if run.params.pool.address is None:
        return []
    folders = {node.folder for node in run.ledger.cache_nodes()}
    kept = set().union(*run.everywhere(cached_names)) if folders else set()
    run.join_ray()
    return sweep_nodes(mark_of(run.workspace.id), folders, kept, delete=delete)


def _out_of_reach(run: Run, nodes: list[Leftovers]) -> Iterator[str]:
    reached = {token for node in nodes for token in node.tokens}
    for cache in run.ledger.cache_nodes():
        if not cache.is_gone and cache.token not in reached:
            yield (
                f"Features were cached in {cache.folder} on the Ray node {cache.host}, which is not in the cluster at "
                f"pool.address. Bring it back, or if it is gone for good, run `rescind nodes --gone {cache.token}`."
            )
    for node in nodes:
        if node.in_use:
            yield (
                f"The Ray node {node.host} has spilled this workspace's objects into files that Ray still uses. "
                "Try again when the cluster's other jobs have ended."
            )
