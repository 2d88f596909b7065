"""The files about sites: a coordinator's roster, a site's policy, and the two that they exchange."""

import json
from pathlib import Path
from typing import TypeVar

from ..domain.errors import InputError
from ..domain.formats import reading_stored, refuse_newer
from ..domain.params.parser import parse
from ..domain.params.sites import SitePolicy
from ..domain.records import JsonRecord
from ..domain.sites import FORMAT_VERSION, Role, Roster
from .limits import MAX_PARAMS_BYTES
from .params_file import read_values
from .text_files import read_text
from .workspace import Workspace

R = TypeVar("R", bound=JsonRecord)

POLICY_FILE = "site.yaml"


def roster_of(workspace: Workspace) -> Roster | None:
    """None unless the workspace is a coordinator. An empty one in place of a lost one would erase at no site."""
    if workspace.role is not Role.COORDINATOR:
        return None
    with reading_stored(path := _roster_file(workspace), "Restore it from a backup."):
        return _from_json(Roster, path, path.read_text())


def save_roster(workspace: Workspace, roster: Roster) -> None:
    write_record(_roster_file(workspace), roster)


def policy_of(workspace: Workspace) -> SitePolicy:
    return parse(SitePolicy, read_values(workspace.root / POLICY_FILE))


def write_record(path: Path, record: JsonRecord) -> None:
    """The file appears whole or not at all, and only its owner can read it."""
    unfinished = path.with_name(f"{path.name}.new")
    try:
        unfinished.touch(mode=0o600)
        unfinished.write_text(json.dumps({_format_key(type(record)): FORMAT_VERSION, **record.to_json()}, indent=1))
        unfinished.replace(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def read_record(kind: type[R], path: Path, made_by: str) -> R:
    text = read_text(path, 16 * MAX_PARAMS_BYTES)
    try:
        return _from_json(kind, path, text)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is not the {kind.__name__.lower()} that `{made_by}` writes.") from None


def _from_json(kind: type[R], path: Path, text: str) -> R:
    values = json.loads(text)
    refuse_newer(str(path), values.pop(_format_key(kind)), FORMAT_VERSION)
    return kind.from_json(values)


def _format_key(kind: type) -> str:
    return f"{kind.__name__.lower()}_format"


def _roster_file(workspace: Workspace) -> Path:
    return workspace.private / "sites.json"
