"""What Ray holds on disk: on the nodes of a cluster, or in the workspace."""

from collections.abc import Iterator
from pathlib import Path

from ...backends.ledger.ledger import Fact
from ...backends.ray.nodes import Leftovers, mark_of, sweep_nodes
from ...domain.errors import RunFailed
from ...domain.receipts.compose import ABSENT_NODES, GONE_NODES
from .store import RUN_ERASE, Purge, Store


class RayNodes(Store):
    name = "Ray nodes"

    def find(self) -> Iterator[str]:
        if spilled := self._own_spill_files():
            yield f"{self.workspace.spill} holds {len(spilled):,} of Ray's spill files. {RUN_ERASE}"
        for node in (nodes := self._sweep(delete=False)):
            if node.features or node.spill_files:
                yield (
                    f"The Ray node {node.host} holds {node.features:,} features of no stored record, and "
                    f"{node.spill_files:,} spill files. {RUN_ERASE}"
                )
        yield from self._out_of_reach(nodes)

    def purge(self, purge: Purge) -> dict[str, int]:
        for path in (spilled := self._own_spill_files()):
            path.unlink(missing_ok=True)
        nodes = self._sweep(delete=True)
        if error := next(self._out_of_reach(nodes), None):
            raise RunFailed(f"{error} Until then no request is marked erased.")
        counts = {
            "cached features on Ray's nodes": sum(node.features for node in nodes),
            "Ray's spill files": len(spilled) + sum(node.spill_files for node in nodes),
        }
        return {what: count for what, count in counts.items() if count}

    def not_reached(self) -> list[str]:
        gone = [node.token for node in self.run.ledger.cache_nodes() if node.is_gone]
        has_used_a_cluster = bool(self.run.ledger.known(Fact.RAY_CLUSTER))
        return [GONE_NODES.format(", ".join(gone))] * bool(gone) + [ABSENT_NODES] * has_used_a_cluster

    def _own_spill_files(self) -> list[Path]:
        return list(filter(Path.is_file, self.workspace.spill.rglob("*")))

    def _sweep(self, *, delete: bool) -> list[Leftovers]:
        if self.run.params.pool.address is None:
            return []
        folders = {node.folder for node in self.run.ledger.cache_nodes()}
        kept = self.run.sites.feature_names() if folders else set()
        self.run.join_ray()
        return sweep_nodes(mark_of(self.workspace.id), folders, kept, delete=delete)

    def _out_of_reach(self, nodes: list[Leftovers]) -> Iterator[str]:
        reached = {token for node in nodes for token in node.tokens}
        for cache in self.run.ledger.cache_nodes():
            if not cache.is_gone and cache.token not in reached:
                yield (
                    f"Features were cached in {cache.folder} on the Ray node {cache.host}, which is not in the cluster "
                    "at pool.address. Bring it back, or if it is gone for good, run "
                    f"`rescind nodes --gone {cache.token}`."
                )
        for node in nodes:
            if node.in_use:
                yield (
                    f"The Ray node {node.host} has spilled this workspace's objects into files that Ray still uses. "
                    "Try again when the cluster's other jobs have ended."
                )
