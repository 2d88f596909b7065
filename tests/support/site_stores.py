"""Federations whose clients are real site folders behind their agents, so that all work crosses as typed messages."""

import json
from dataclasses import replace

import pyarrow.compute as pc

from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.partition import placed
from rescind.algorithms.federation.shards import Shards
from rescind.algorithms.federation.site import server_site
from rescind.backends.sites.caller import Caller
from rescind.backends.sites.link import LocalLink
from rescind.backends.sites.pool import SitePool
from rescind.backends.workspace import Workspace
from rescind.domain.manifest import Ingestion
from rescind.domain.params.sites import SitesParams
from rescind.domain.sites import Member, OperationKind, Role
from support.federations import PSEUDONYM


def set_policy(folder, **policy):
    (folder / "site.yaml").write_text(json.dumps(policy))


def members_for(records, folder, policy):
    members = []
    for name in sorted(set(records["client"].drop_null().to_pylist())):
        (site := Workspace(folder / name)).create(commits=False, role=Role.SITE)
        set_policy(site.root, **policy)
        own = records.filter((pc.field("client") == name) & (pc.field("split") != "public"))
        shards = Shards.write(site.shards, own, PSEUDONYM, Ingestion(roles=["client"], site=name))
        refuses = list(map(OperationKind, policy.get("refuse", ())))
        members.append(Member(name, "", str(site.root), "", shards.digest, len(own), refuses))
    return members


def federation_at_sites(records, params, folder, link=LocalLink, told=True, **policy):
    """Public records, and those without a client, stay with the server. `told` says if it knows what sites refuse."""
    records, model = placed(records, params), params.model
    trusted = [name for name in (model.backbone, model.factory, model.loss) if name]
    members = members_for(records, folder / "sites", {"min_subjects": 1, "trusted": trusted, **policy})
    public = records.filter(pc.field("client").is_null() | (pc.field("split") == "public"))
    caller = Caller(link(members), SitesParams(max_reply_megabytes=8), lambda names: f"Silent: {names}")
    pool = SitePool(caller, members if told else [replace(member, refuses=()) for member in members])
    return Federation.open(pool, server_site(Shards.write(folder / "shards", public, PSEUDONYM)))
