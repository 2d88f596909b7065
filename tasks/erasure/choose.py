"""Decide whether a batch needs a new model, and which methods may make it."""

from dataclasses import dataclass

from ...algorithms.core.state_store import StateStore
from ...algorithms.unlearning.escalation import FROM_SCRATCH, EscalationPlan, plan_escalation
from ...algorithms.unlearning.method import Erasure
from ...algorithms.unlearning.registry import hooks_for
from ...domain import batching
from ...domain.batching import Batch
from ...domain.params import Params
from ...domain.params.parser import parse
from ...domain.params.timing import as_trained
from ..context import Run, step, tell
from ..data.side_tables import read_proxy
from ..training.imported_models import refuse_a_checkpoint_that_saw_the_data
from .resolve import scope_of


@dataclass(frozen=True)
class Choice:
    name: str
    """The name that was asked for: a method's, or auto."""
    escalation: EscalationPlan
    erasure: Erasure
    """It has the parent's own state store, which must be copied before a method runs."""


@step
def choose_methods(run: Run, batch: Batch, name: str) -> Choice:
    parent = batch.parent
    assert parent is not None
    same_data = parent.is_imported or parent.ingestion == run.ingestion_id
    if not same_data:
        refuse_a_checkpoint_that_saw_the_data(run)
    params = as_trained(run.params, parent.params) if same_data else run.params
    # Whatever training stored must be kept up, even if erase.methods has changed since.
    hooks = {hook.name: hook for source in (parse(Params, parent.params), params) for hook in hooks_for(source)}
    model = run.model_of(parent)
    erasure = Erasure(
        run.federation.within(scope_of(run, batch)),
        model,
        params,
        StateStore(run.workspace.state_folder(parent.token)),
        list(hooks.values()),
        None if parent.parent is None else parent.guarantee,
        batch.goal,
        read_proxy(run, params, model.task, batch.absent | batch.forget),
    )
    plan = plan_escalation(name, erasure, unsound_start=batch.unsound_start, same_data=same_data)
    names = ", ".join(candidate.method.name for candidate in plan.candidates)
    tell(f"Starting from version {parent.number}. To try, in order: {names}.")
    return Choice(name, plan, erasure)


def needs_new_model(batch: Batch, method: str) -> bool:
    return batching.needs_new_model(batch, from_scratch_asked=method in FROM_SCRATCH)
