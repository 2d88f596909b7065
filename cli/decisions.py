"""`rescind promote` and `reject`."""

from typing import Annotated

import typer

from ..domain.requests import RequestState, id_ranges
from .options import AsJson, Reason, workspace_of
from .output import say, say_hint, say_json
from .progress import working
from .versions import say_offer

VersionNumber = Annotated[int, typer.Argument(metavar="VERSION")]
Reviewer = Annotated[str | None, typer.Option("--by", metavar="NAME", help="Who decides. By default the login name.")]


def promote(
    context: typer.Context, version: VersionNumber, reason: Reason = None, by: Reviewer = None, as_json: AsJson = False
) -> None:
    """Make a version the champion. Deletes those that saw the erased data. An inconclusive one needs --reason."""
    workspace = workspace_of(context)
    with working(workspace.log_file):
        from ..flows.review import promote_and_report

        promotion = promote_and_report(workspace.root, version, reason, by)
    champion, offered = promotion.version, promotion.offered and promotion.offered.to_json()
    if as_json:
        return say_json({**champion.shown(), "offered": offered})
    closed = f" Closed {id_ranges(promotion.closed)}." * bool(promotion.closed)
    claim = f"guarantee: {champion.guarantee.kind}; verdict: {champion.shown_verdict}"
    say(f"Version {version} is the champion ({claim}).{closed}")
    return say_offer(offered) if offered else None


def reject(
    context: typer.Context, version: VersionNumber, reason: Reason = None, by: Reviewer = None, as_json: AsJson = False
) -> None:
    """Turn down the challenger and delete its weights. The next `erase` retrains for its requests."""
    from ..service.status import next_step

    workspace = workspace_of(context)
    with working(workspace.log_file):
        from ..flows.review import reject

        rejected = reject(workspace.root, version, reason, by)
    if as_json:
        return say_json(rejected.shown())
    say(f"Version {version} is rejected and its weights are deleted.")
    if waiting := id_ranges(request.id for request in workspace.ledger.requests(RequestState.DATA_ERASED)):
        say(f"The data of {waiting} is deleted, but the champion was trained on it.")
        say_hint(f"Next: {next_step(workspace.ledger)}.")
    return None
