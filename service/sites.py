"""A coordinator's sites: invite them, list them, and go on without one. It contacts none."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import date
from pathlib import Path
from typing import Any

from ..backends.params_file import read_params
from ..backends.site_files import roster_of, save_roster, write_record
from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.params.timing import shared_with_sites
from ..domain.requests import Request, RequestKind, RequestState
from ..domain.sites import Invitation, Role, Roster, silence_in_words
from .requests import DeletionRequest, file_requests
from .spellings import SHOWN_DIGITS, stored_ids


def write_invitation(workspace: Workspace, path: Path) -> None:
    workspace.require(Role.COORDINATOR)
    params = read_params(workspace.params_file)
    key = workspace.pseudonym.key.decode()
    write_record(path, Invitation(key, shared_with_sites(params), params.model.min_category_subjects))


def site_rows(workspace: Workspace) -> list[dict[str, Any]]:
    workspace.require(Role.COORDINATOR)
    return [
        asdict(member) | {"left_on": member.left_on and str(member.left_on), "state": member.state}
        for member in (roster_of(workspace) or Roster()).members
    ]


def remove_site(workspace: Workspace, name: str, by: str | None = None) -> Request | None:
    """Stop waiting for the site. If it still held records, returns the request that takes them out of the model."""
    workspace.require(Role.COORDINATOR)
    with workspace.locked():
        member = (roster := roster_of(workspace) or Roster()).member(name)
        if member.left_on and not member.records:
            raise InputError(f"The site {name} left on {member.left_on}.")
        asked = [DeletionRequest(RequestKind.CLIENT, name, date.today())] * bool(member.records)
        filed = file_requests(workspace, asked, by)
        left = replace(member, left_on=member.left_on or date.today(), unconfirmed=bool(filed), silent_since=None)
        save_roster(workspace, roster.with_members(left))
    return filed[0].request if filed else None


def ids_behind(workspace: Workspace, pseudonym: str) -> list[tuple[RequestKind, str]]:
    workspace.require(Role.SITE)
    if len(pseudonym) < SHOWN_DIGITS:
        raise InputError(f"Give at least the first {SHOWN_DIGITS} characters of the pseudonym.")
    stored = ((kind, value) for kind in RequestKind for value in sorted(set(stored_ids(workspace, kind))))
    return [(kind, value) for kind, value in stored if workspace.pseudonym(kind, value).startswith(pseudonym.lower())]


def site_warnings(workspace: Workspace) -> Iterator[str]:
    roster = roster_of(workspace) or Roster()
    for member in roster.present:
        if member.silent_since:
            waiting = workspace.ledger.requests(RequestState.OPEN)
            yield f"Since {member.silent_since[:10]}: {silence_in_words([member.name], waiting)}"
    for member in roster.lost:
        yield (
            f"The site {member.name} has left, and the model has seen its records. Until the request for that client "
            "is served, no request can be answered with 'nothing held'. Run `rescind erase`."
        )
