"""Certified training. Every model that it returns has its noise, so retraining is the reference that the proofs use."""

from collections.abc import Callable, Sequence
from functools import partial

from ...domain.certificates import Budget
from ...domain.errors import CheckFailed
from ...domain.params import Params
from ...domain.progress import progress
from ..core.model import Model
from ..core.state_store import StateStore
from ..core.task_registry import task_type
from ..federation.fedavg import Observer, average, collect_gradients, fedavg_loop
from ..federation.federation import Federation
from ..federation.hooks import TrainingHook
from ..federation.local_sgd import LocalTrainingConfig
from ..federation.resume import Resumption
from .accountant import AccountantHook, PrivacyAccountant, with_noise
from .preconditions import proof_gaps
from .rounds import descend, starting_model
from .solver import converge


def train_certified(
    federation: Federation,
    params: Params,
    state_store: StateStore,
    hooks: Sequence[TrainingHook],
    observers: Sequence[Observer],
    resumption: Resumption,
) -> Model:
    if params.certification.mode != "residual" and (gaps := proof_gaps(params)):
        progress.warning("Erasures from this model will be empirical, not certified. %s", " ".join(gaps))
    watching = [hook for hook in hooks if hook.sees_unnoised]
    unnoised = train_unnoised(
        federation, params, observers, partial(resumption.run, state_store=state_store, hooks=watching)
    )
    released = with_noise(unnoised, params)
    if any(isinstance(hook, AccountantHook) for hook in hooks):
        PrivacyAccountant.opened(unnoised, released, federation, params).store(state_store)
    return released


def train_unnoised(
    federation: Federation, params: Params, observers: Sequence[Observer] = (), run: Callable[..., Model] | None = None
) -> Model:
    """The model before noise. `run` is a `Resumption`'s."""
    task = task_type(params.task).fit(params, federation)
    start = starting_model(task, params)
    train = partial(run or Resumption().run, start=start, rounds=params.federation.rounds, observers=observers)
    if params.certification.mode != "residual":
        return train(lambda model, rounds, watchers: descend(federation, model, params, rounds, watchers))
    tolerance = Budget(params.certification).tolerance(task.ridge)
    model = converge(federation, train(fedavg_loop(federation, LocalTrainingConfig.of(params, task))), tolerance)
    if not (residual := gradient_length(federation, model)) <= tolerance:
        raise CheckFailed(f"Training ended with a gradient of {residual:.3g}, above its tolerance, {tolerance:.3g}.")
    return model


def gradient_length(federation: Federation, model: Model) -> float:
    """The length of the gradient over all the retained records. As a check, it is no part of the traffic."""
    return average(collect_gradients(federation.metered(), model).values()).norm().item()
