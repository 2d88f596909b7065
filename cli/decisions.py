"""`rescind promote` and `reject`."""

from typing import Annotated

import typer

from ..domain.requests import RequestState, id_ranges
from .options import AsJson, Reason, workspace_of
from .output import say, say_hint, say_json
from .progress import running_flow, working
from .versions import NEW_CHECKPOINT, say_offer

VersionNumber = Annotated[int, typer.Argument(metavar="VERSION")]
Reviewer = Annotated[str | None, typer.Option("--by", metavar="NAME", help="Who decides. By default the login name.")]


def promote(
    context: typer.Context, version: VersionNumber, reason: Reason = None, by: Reviewer = None, as_json: AsJson = False
) -> None:
    """Make a version the champion. Deletes those that saw the erased data. An inconclusive one needs --reason."""
    from ..backends.params_file import read_params
    from ..service.lineage import comparison_due

    workspace, offered = workspace_of(context), None
    waiting = workspace.ledger.requests(RequestState.DATA_ERASED)
    with working(workspace.log_file):
        from ..flows.review import promote

        promoted = promote(workspace.root, version, reason, by)
    if not as_json:
        ids = id_ranges(one.id for one in waiting if workspace.ledger.request(one.id).state is RequestState.CLOSED)
        closed = f" Closed {ids}." if ids else ""
        claim = f"guarantee: {promoted.guarantee.kind}; verdict: {promoted.verdict}"
        say(f"Version {version} is the champion ({claim}).{closed}")
    if comparison_due(workspace.ledger, read_params(workspace.params_file)):
        with running_flow(workspace):
            from ..flows.compare import compare_if_due

            offered = compare_if_due(workspace.root)
    if as_json:
        say_json({**promoted.to_json(), "offered": offered and offered.to_json()})
    elif offered:
        say_offer(offered.to_json())


def reject(
    context: typer.Context, version: VersionNumber, reason: Reason = None, by: Reviewer = None, as_json: AsJson = False
) -> None:
    """Turn down the challenger and delete its weights. Its requests go on to a rebuild."""
    workspace = workspace_of(context)
    with working(workspace.log_file):
        from ..flows.review import reject

        rejected = reject(workspace.root, version, reason, by)
    if as_json:
        return say_json(rejected.to_json())
    say(f"Version {version} is rejected and its weights are deleted.")
    if waiting := id_ranges(request.id for request in workspace.ledger.requests(RequestState.DATA_ERASED)):
        say(f"The data of {waiting} is purged, and the champion has still seen it.")
        step = NEW_CHECKPOINT if rejected.is_imported else "`rescind erase`, which will rebuild the model"
        say_hint(f"Next: {step}.")
    return None
