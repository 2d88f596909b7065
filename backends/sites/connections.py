"""Open the link that the params name. Runs inside one `keeping_link` share it, since a link is slow to start."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ...domain.params import Params
from ...domain.sites import Member, Roster
from ..flare.link import FlareLink
from ..ledger.ledger import Fact
from ..ray.link import RayLink
from ..ray.nodes import mark_of
from ..ray.runtime import ray_runtime
from ..workspace import Workspace
from .link import Link, LocalLink


@dataclass
class KeptLink:
    _resources: ExitStack = field(default_factory=ExitStack)
    _made_for: object = None
    _link: Link | None = None

    def link(self, workspace: Workspace, params: Params, roster: Roster) -> Link:
        wanted = params.sites, params.pool, [(member.name, member.folder) for member in roster.present]
        if self._link is None or wanted != self._made_for:
            self.close()
            self._link = self._resources.enter_context(closing(self._started(workspace, params, roster.present)))
            self._made_for = wanted
        return self._link

    def close(self) -> None:
        self._link = None
        self._resources.close()

    def _started(self, workspace: Workspace, params: Params, members: list[Member]) -> Link:
        if params.sites.transport == "local":
            return LocalLink(members)
        if params.sites.transport == "flare":
            kit, names = workspace.root / str(params.sites.flare_admin), [member.name for member in members]
            return FlareLink(kit, f"rescind-{workspace.id}", names, int(params.sites.max_reply_megabytes * 2**20))
        self._resources.enter_context(ray_runtime(params.pool.address, workspace.spill))
        workspace.ledger.remember(Fact.RAY_CLUSTER, filter(None, [params.pool.address]))
        return RayLink(members, params.pool.nodes, mark_of(workspace.id))


_kept: dict[Path, KeptLink] = {}


@contextmanager
def keeping_link(workspace: Workspace) -> Iterator[KeptLink]:
    """Call under the workspace's lock. It starts nothing until a link is asked for."""
    if workspace.root in _kept:
        yield _kept[workspace.root]
        return
    with closing(_kept.setdefault(workspace.root, KeptLink())) as kept:
        try:
            yield kept
        finally:
            del _kept[workspace.root]
