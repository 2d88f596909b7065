"""Make a coordinator and its sites, and join them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..algorithms.unlearning.registry import prepared_methods
from ..backends.keys.signing import PUBLIC_KEY
from ..backends.params_file import render_params
from ..backends.site_files import POLICY_FILE, read_record, write_record
from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.params import Params
from ..domain.params.data import AT_SITES
from ..domain.params.parser import overridden, parse
from ..domain.params.sites import SitePolicy
from ..domain.sites import Card, Invitation, Role, check_site_name
from ..domain.task_kinds import CLASSIFY
from ..tasks.data.defaults import until_the_head_is_chosen, with_suitable_head
from ..tasks.data.ingest import read_and_validate, read_public
from ..tasks.site.enrolment import card_of, enrol
from .init import anchored, make_workspace, unused_workspace
from .services import Folder

CARD_FILE = "card.json"


def init_coordinator(
    folder: Folder, public: Folder | None = None, task: str = CLASSIFY.name, overrides: Mapping[str, Any] | None = None
) -> Workspace:
    """A workspace whose clients are sites that keep their data. `public` are records that it may hold itself."""
    workspace, overrides = unused_workspace(folder), overrides or {}
    given = {"task": task, "data.source": str(public or AT_SITES), "data.splits.public": 0}
    params = anchored(parse(Params, overridden({}, {**given, **until_the_head_is_chosen(overrides)})))
    if params.data.splits.public:
        raise InputError("No record leaves a site, so data.splits.public must be 0. Give public records with --data.")
    params = with_suitable_head(params, (), overrides, SitePolicy().min_subjects)
    prepared_methods(params)
    make_workspace(workspace, params, read_public(params, Path.cwd()), Role.COORDINATOR)
    return workspace


def init_site(
    folder: Folder, name: str, data: Folder, invitation: Folder, overrides: Mapping[str, Any] | None = None
) -> tuple[Workspace, Sequence[str]]:
    """Returns the site, whose folder has its card, and the warnings about how the data was read."""
    check_site_name(name)
    workspace, invited = unused_workspace(folder), read_record(Invitation, Path(invitation), "rescind site invite")
    if not PUBLIC_KEY.fullmatch(invited.key):
        raise InputError(f"The invitation {invitation} is damaged. Get it again.")
    params = anchored(
        parse(Params, overridden({}, {**invited.settings, **(overrides or {}), "data.source": str(data)}))
    )
    if params.data.splits.public:
        raise InputError("No record leaves a site, so data.splits.public must be 0.")
    policy = parse(SitePolicy, {"min_subjects": invited.min_subjects})
    ingested = read_and_validate(params, Path.cwd(), site=name)
    make_workspace(workspace, params, ingested, Role.SITE, invited.key)
    (workspace.root / POLICY_FILE).write_text(render_params(policy), encoding="utf-8")
    write_card(workspace.root)
    return workspace, ingested.warnings


def write_card(folder: Folder) -> Path:
    (workspace := Workspace.open(folder)).require(Role.SITE)
    with workspace.locked():
        write_record(workspace.root / CARD_FILE, card_of(workspace))
    return workspace.root / CARD_FILE


def add_site(folder: Folder, card: Folder) -> tuple[Card, bool]:
    """Returns the card, and whether its site is new."""
    (workspace := Workspace.open(folder)).require(Role.COORDINATOR)
    read = read_record(Card, Path(card), "rescind site init")
    with workspace.locked():
        return read, enrol(workspace, read)
