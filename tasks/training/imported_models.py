"""An imported checkpoint has seen the workspace's records, so no model built on it is free of them."""

from collections.abc import Sequence
from pathlib import Path

from ...domain.errors import InputError
from ...domain.requests import Request, RequestState, id_ranges
from ..context import Run


def refuse_a_checkpoint_that_saw_the_data(run: Run, excluded: Sequence[Request] = ()) -> None:
    """Call before a model is made afresh from today's params. It would claim to be without the `excluded` requests."""
    for version in run.ledger.versions():
        names = (version.trained_with.pretrained, run.params.pretrained)
        setting = "model.checkpoint" if run.params.model.checkpoint else "model.backbone"
        if not version.is_imported or len({Path(name or "").resolve() for name in names}) > 1:
            continue
        if seen := {request.id for request in excluded if request.state is not RequestState.UNMATCHED} - set(
            version.excludes
        ):
            raise InputError(
                f"This would bring back the pretrained model of version {version.number}, which has seen the records "
                f"of {id_ranges(seen)}. Set {setting} to a model that has not."
            )
        if not run.params.imports_model:
            raise InputError(
                f"Version {version.number} registered this pretrained model as one that has seen the train records. "
                "Training on top of it would be called exact, and no erasure would reach what it holds. Set "
                f"{setting} to a model that has not seen them. If this one has not, train in a new workspace."
            )
