"""Notice when MLflow's aliases no longer say what the ledger does."""

from ..backends.tracking.aliases import registered_aliases
from ..backends.workspace import Workspace
from ..domain.errors import RescindError
from ..domain.versions import Status


def moved_aliases(workspace: Workspace) -> list[str]:
    versions = workspace.ledger.versions()
    if not versions:
        return []
    try:
        found = registered_aliases(workspace, versions[0].params["registry"]["name"])
    except RescindError as error:
        return [f"MLflow's aliases were not checked. {error.one_line}"]
    numbers = {version.status: version.number for version in versions}
    fix = f" `rescind promote {number}` puts it back." if (number := numbers.get(Status.CHAMPION)) else ""
    return [
        f"MLflow's alias {alias} points at {_named(found.get(alias))}, and the ledger says "
        f"{_named(numbers.get(alias))}. It was moved by hand, or a run stopped early.{fix}"
        for alias in (Status.CHAMPION, Status.CHALLENGER)
        if found.get(alias) != numbers.get(alias)
    ]


def _named(number: int | None) -> str:
    return "no version" if number is None else f"version {number}"
