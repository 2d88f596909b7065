"""Notice where MLflow's registry no longer says what the ledger does."""

from ..backends.tracking.aliases import foreign_versions, registered_aliases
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


def made_in_mlflow(workspace: Workspace) -> list[str]:
    """A note on each version that someone made in MLflow. They stop nothing."""
    if not (versions := workspace.ledger.versions()):
        return []
    name, notes = versions[0].params["registry"]["name"], []
    try:
        found = foreign_versions(workspace, name)
    except RescindError:
        return []  # `moved_aliases` reports it
    for version in found:
        if (original := version.original(versions)) is None:
            fate = "Rescind knows nothing of its weights, and no erasure reaches them."
        elif version.model == name:
            fate = f"It is a copy of version {original.number}, and is deleted with it."
        else:
            fate = f"It points at the weights of version {original.number}, and stops working when they are deleted."
        notes.append(f"Version {version.number} of the model {version.model!r} was made in MLflow. {fate}")
    return notes


def _named(number: int | None) -> str:
    return "no version" if number is None else f"version {number}"
